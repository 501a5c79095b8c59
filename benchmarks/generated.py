"""Models of any size with random weights, for measuring what quantizing costs."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .feeds import write_feeds
from .judge import open_session

CNN_CHANNELS = (3, *[32] * 12)


def write_chain(path: Path, nodes: int, width: int, rows: int) -> None:
    """MatMul and Relu in turn. The weights go to an external file, one at a time."""
    rng, data = np.random.default_rng(0), path.with_name(f"{path.name}.data")
    weights = []
    with data.open("wb") as file:
        for i in range(nodes // 2):
            # Near the identity, so that a signal neither dies nor explodes at any depth.
            noise = rng.standard_normal((width, width), np.float32) / (width * nodes) ** 0.5
            values = np.eye(width, dtype=np.float32) + noise
            tensor = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=values.shape)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": data.name, "offset": file.tell(), "length": values.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(values.data)
            weights.append(tensor)
    onnx.save(_layers("MatMul", weights, [rows, width], [rows, width]), path)


def write_cnn(path: Path, side: int) -> None:
    """Convolutions that all work at the input's full resolution."""
    rng, weights = np.random.default_rng(0), []
    for i, (inputs, outputs) in enumerate(pairwise(CNN_CHANNELS)):
        values = rng.standard_normal((outputs, inputs, 3, 3), np.float32) * (2 / 9 / inputs) ** 0.5
        weights.append(numpy_helper.from_array(values, f"w{i}"))
    shapes = ([1, channels, side, side] for channels in (3, 32))
    model = _layers("Conv", weights, *shapes, pads=[1] * 4)
    # Pooled, so that the outputs kept for checking do not outweigh the activations.
    model.graph.node.append(helper.make_node("GlobalAveragePool", [f"x{len(weights)}"], ["y"]))
    model.graph.output[0].CopyFrom(_float_tensor("y", [1, CNN_CHANNELS[-1], 1, 1]))
    onnx.save(model, path)


def write_enlarged(source: Path, path: Path, side: int) -> bool:
    """Give an RGB image model a larger input, and tell whether its layers can take that."""
    model = onnx.load(source)
    image, *others = model.graph.input
    dims = image.type.tensor_type.shape.dim
    if others or len(dims) != 4:
        return False
    image.CopyFrom(_float_tensor(image.name, [1, 3, side, side]))
    del model.graph.value_info[:]
    onnx.save(model, path)
    try:
        open_session(path).run(None, {image.name: np.zeros((1, 3, side, side), np.float32)})
    except Exception:  # onnxruntime's errors have no narrower base class.
        return False
    return True


def write_noise(model: Path, path: Path, count: int) -> None:
    """Warm-up feeds for a model with one input of a fixed shape."""
    (value,) = onnx.load(model, load_external_data=False).graph.input
    shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    noise = np.random.default_rng(1).standard_normal((count, *shape), np.float32)
    write_feeds(path, [{value.name: sample} for sample in noise])


def _layers(
    op_type: str,
    weights: list[TensorProto],
    input_shape: Sequence[int],
    output_shape: Sequence[int],
    **attributes: Iterable[int],
) -> onnx.ModelProto:
    nodes = []
    for i, weight in enumerate(weights):
        nodes.append(helper.make_node(op_type, [f"x{i}", weight.name], [f"y{i}"], **attributes))
        nodes.append(helper.make_node("Relu", [f"y{i}"], [f"x{i + 1}"]))
    ends = [_float_tensor("x0", input_shape)], [_float_tensor(f"x{len(weights)}", output_shape)]
    graph = helper.make_graph(nodes, "generated", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _float_tensor(name: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
