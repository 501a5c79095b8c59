"""Replaces what is computed from constants alone with its result, in every graph."""

import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from ...evaluation.checker import run_constants
from ...graph.basics import (
    add_constant,
    content_key,
    is_constant,
    is_op,
    is_read,
    subgraphs_of,
    upstream,
)
from ...graph.edits import Editor, remove_node
from ...graph.schemas import schema_of

_NEVER_FOLDED = (
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Dropout", "Multinomial"),
)
_PARAMETER_INPUTS = {
    "BatchNormalization": (1, 2, 3, 4),
    "Conv": (1, 2),
    "ConvTranspose": (1, 2),
    "GRU": (1, 2, 3),
    "Gemm": (1, 2),
    "LSTM": (1, 2, 3, 7),
    "MatMul": (1,),
    "RNN": (1, 2, 3),
}
_MAX_GROWTH = 1.5
_SMALL_BYTES = 16384  # a result up to this size is always worth storing
_SHARED_BYTES = 1024  # equal results from this size on are stored once

Results = dict[ir.Value, Any]  # an array, or a list for a sequence


def fold_constants(model: ir.Model) -> None:
    nodes = _constant_nodes(model)
    if not nodes:
        return
    parameters = _parameter_nodes(model, nodes)
    results: Results = {}
    # Inferred shapes spare us computing most large results; the real sizes decide the rest.
    _evaluate(model, _worth_storing(nodes, parameters, results), results)
    computed = [node for node in nodes if all(value in results for value in _outputs(node))]
    _store(model, _worth_storing(computed, parameters, results), results)


def _inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in dict.fromkeys(node.inputs) if value is not None]


def _outputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.outputs if value.name]


def _follows_from(node: ir.Node, nodes: dict[ir.Node, None]) -> bool:
    return all(is_constant(value) or value.producer() in nodes for value in _inputs(node))


def _constant_nodes(model: ir.Model) -> dict[ir.Node, None]:
    """Return the nodes that give the same result on every run, each after those that it reads."""
    nodes: dict[ir.Node, None] = {}
    for node in model.graph.all_nodes():
        if node.domain or node.op_type in _NEVER_FOLDED or not _follows_from(node, nodes):
            continue
        is_final = node.op_type == "Identity" and node.outputs[0].is_graph_output()
        if not is_final and not subgraphs_of(node) and schema_of(node, model.opset_imports[""]):
            nodes[node] = None
    return nodes


def _parameter_nodes(model: ir.Model, nodes: dict[ir.Node, None]) -> set[ir.Node]:
    """Return those of the constant `nodes` that compute a layer's weight or bias."""
    return upstream(
        value
        for node in model.graph.all_nodes()
        if is_op(node, *_PARAMETER_INPUTS) and node not in nodes
        for index, value in enumerate(node.inputs)
        if value is not None and index in _PARAMETER_INPUTS[node.op_type]
        if value.producer() in nodes
    )


def _worth_storing(
    nodes: Iterable[ir.Node], parameters: set[ir.Node], results: Results
) -> list[ir.Node]:
    kept: dict[ir.Node, None] = {}
    for node in nodes:
        before = [_size(value, results) for value in _inputs(node)]
        after = sum(_size(value, results) or 0 for value in _outputs(node))
        limit = max(_SMALL_BYTES, _MAX_GROWTH * sum(math.inf if s is None else s for s in before))
        if _follows_from(node, kept) and (node in parameters or after <= limit):
            kept[node] = None
    return list(kept)


def _size(value: ir.Value, results: Results) -> int | None:
    if isinstance(results.get(value), np.ndarray):
        return int(results[value].nbytes)
    if value.shape is None or not value.shape.is_static() or value.dtype is None:
        return None
    return math.prod(value.shape.numpy()) * value.dtype.numpy().itemsize


def _evaluate(model: ir.Model, nodes: list[ir.Node], results: Results) -> None:
    """Run `nodes` in one session. If one of them fails, halving finds it and keeps the rest."""
    runnable: dict[ir.Node, None] = {}
    for node in nodes:
        if all(
            is_constant(value) or _is_numeric(results.get(value)) or value.producer() in runnable
            for value in _inputs(node)
        ):
            runnable[node] = None
    nodes = list(runnable)
    if nodes and not _try_to_run(model, nodes, results) and len(nodes) > 1:
        _evaluate(model, nodes[: len(nodes) // 2], results)
        _evaluate(model, nodes[len(nodes) // 2 :], results)


def _is_numeric(result: object) -> bool:
    return isinstance(result, np.ndarray) and result.dtype.kind in "biuf"


def _try_to_run(model: ir.Model, nodes: list[ir.Node], results: Results) -> bool:
    """Add the nodes' outputs to `results`, and return whether onnxruntime could run them."""
    opsets = {"": model.opset_imports[""]}
    graph = ir.Graph([], [], nodes=[], name="constants", opset_imports=opsets)
    copies: dict[ir.Value | None, ir.Value | None] = {None: None}
    for node in nodes:
        for value in _inputs(node):
            if value not in copies:
                tensor = ir.Tensor(results[value]) if value in results else value.const_value
                copies[value] = copy = ir.Value(name=value.name, const_value=tensor)
                graph.register_initializer(copy)
        outputs = [ir.Value(name=value.name) for value in node.outputs]
        copies.update(zip(node.outputs, outputs, strict=True))
        inputs = [copies[value] for value in node.inputs]
        graph.append(ir.Node("", node.op_type, inputs, node.attributes.values(), outputs=outputs))
    wanted = [value for node in nodes for value in _outputs(node)]
    graph.outputs.extend(value for node in graph for value in _outputs(node))
    try:
        arrays = run_constants(ir.Model(graph, ir_version=model.ir_version))
    except Exception:  # onnxruntime's errors share no base class
        return False
    for value, array in zip(wanted, arrays, strict=True):
        # NumPy lacks some types, such as float8, and gets their bits as integers.
        dtype = value.dtype if _is_numeric(array) else None
        results[value] = array if dtype is None or dtype.numpy() == array.dtype else None
    return True


def _store(model: ir.Model, nodes: list[ir.Node], results: Results) -> None:
    editor = Editor(model)
    stored: dict[Hashable, ir.Value] = {}
    for node in reversed(nodes):  # readers go first, so that no intermediate result is stored
        needed = [value for value in node.outputs if is_read(value)]
        if not all(_is_numeric(results[value]) for value in needed):
            continue
        for value in needed:
            array = results[value]
            key = content_key(array) if array.nbytes >= _SHARED_BYTES else value
            if key not in stored:
                stored[key] = add_constant(model.graph, editor.name_for_constant(value), array)
            editor.replace_with_constant(value, stored[key])
        remove_node(node)
