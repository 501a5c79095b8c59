"""Builds a pretrained ResNet as ONNX straight from its weights, without torch."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

RESNET18 = "timm/resnet18.a1_in1k"
IMAGE_SIZE = 224
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


def image_feed(pixels: np.ndarray) -> dict[str, np.ndarray]:
    """The model's input for one [224, 224, 3] RGB picture with values from 0 to 1."""
    normalized = (pixels - IMAGENET_MEAN) / IMAGENET_STD
    return {"image": np.ascontiguousarray(normalized.transpose(2, 0, 1)[None], np.float32)}


def pretrained_resnet(repo: str = RESNET18) -> onnx.ModelProto:
    """One of timm's ResNets on Hugging Face."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return resnet(load_file(hf_hub_download(repo, "model.safetensors")))


def resnet(weights: dict[str, np.ndarray]) -> onnx.ModelProto:
    """The ResNet that has these weights, by timm's names. BatchNormalization is left unfolded."""
    nodes: list[onnx.NodeProto] = []

    def op(kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def conv_bn(x: str, conv: str, bn: str, stride: int) -> str:
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = op("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return op("BatchNormalization", x, *(f"{bn}.{part}" for part in parts))

    x = op("Relu", conv_bn("image", "conv1", "bn1", 2))
    x = op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in sorted({".".join(k.split(".")[:2]) for k in weights if k.startswith("layer")}):
        stride = 2 if block.endswith(".0") and not block.startswith("layer1") else 1
        strides = [1, stride, 1] if f"{block}.conv3.weight" in weights else [stride, 1]
        y = x
        for i, step in enumerate(strides, 1):
            y = conv_bn(y, f"{block}.conv{i}", f"{block}.bn{i}", step)
            y = y if i == len(strides) else op("Relu", y)
        if f"{block}.downsample.0.weight" in weights:
            x = conv_bn(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = op("Relu", op("Add", y, x))
    op("Gemm", op("Flatten", op("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    nodes[-1].output[0] = "logits"
    graph = helper.make_graph(
        nodes,
        "resnet",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(v, k) for k, v in weights.items() if v.dtype == np.float32],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
