"""Refuses a model whose graph is not well formed, or is nested past the limits."""

import graphlib
from collections.abc import Iterator
from typing import NamedTuple

import onnx

from ..core.errors import ModelError

MAX_SUBGRAPH_DEPTH = 24  # protobuf cannot parse much past 30
MAX_CALL_DEPTH = 64
MAX_INLINED_NODES = 1_000_000

Body = onnx.GraphProto | onnx.FunctionProto
_FunctionId = tuple[str, str, str]


class _Extent(NamedTuple):
    """An extent says how large a body is once its calls are inlined."""

    nodes: int = 0
    subgraph_depth: int = 0
    call_depth: int = 0


def bodies(proto: onnx.ModelProto) -> Iterator[Body]:
    """Yield the main graph, the functions, and all of their subgraphs."""
    roots: list[Body] = [proto.graph, *proto.functions]
    return (body for root in roots for body, _ in _nested(root))


def check_structure(proto: onnx.ModelProto) -> None:
    _check_extent(proto)
    _check_names(proto)
    if not proto.graph.output:
        raise ModelError("The model has no outputs. Export it again with at least one.")
    roots: list[Body] = [proto.graph, *proto.functions]
    for root in roots:
        if undefined := _free_names(root):
            raise ModelError(
                f"The tensor {min(undefined)!r} is undefined: the model reads it, but no node, "
                "input or initializer provides it. Export the model again."
            )


def _check_names(proto: onnx.ModelProto) -> None:
    """Refuse a name that is not UTF-8, which protobuf gives as bytes."""
    for body in bodies(proto):
        names: list[object] = [body.name]
        if isinstance(body, onnx.GraphProto):
            declared = (*body.input, *body.output, *body.value_info)
            names += [*(info.name for info in declared), *(t.name for t in body.initializer)]
        for node in body.node:
            names += [node.name, node.op_type, node.domain, *node.input, *node.output]
        for name in names:
            if not isinstance(name, str):
                raise ModelError(
                    f"The name {name!r:.80} is not UTF-8, as ONNX demands. Rename it, or export "
                    "the model again."
                )


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]


def _nested(root: Body) -> Iterator[tuple[Body, int]]:
    pending = [(root, 0)]
    while pending:
        body, depth = pending.pop()
        yield body, depth
        pending += [(graph, depth + 1) for node in body.node for graph in _subgraphs(node)]


def _callee(node: onnx.NodeProto) -> _FunctionId:
    return node.domain, node.op_type, node.overload


def _check_extent(proto: onnx.ModelProto) -> None:
    functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
    calls = {
        key: [_callee(n) for body, _ in _nested(f) for n in body.node if _callee(n) in functions]
        for key, f in functions.items()
    }
    extents: dict[_FunctionId, _Extent] = {}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            extents[key] = _extent(functions[key], extents)
    except graphlib.CycleError as error:
        raise ModelError(
            f"The function {error.args[1][0][1]!r} is recursive, which ONNX forbids. "
            "Export the model with a Loop in its place."
        ) from error
    _extent(proto.graph, extents)


def _extent(root: Body, functions: dict[_FunctionId, _Extent]) -> _Extent:
    inlined = own = subgraph_depth = call_depth = 0
    for body, depth in _nested(root):
        own += len(body.node)
        subgraph_depth = max(subgraph_depth, depth)
        for node in body.node:
            if callee := functions.get(_callee(node)):
                inlined += callee.nodes
                subgraph_depth = max(subgraph_depth, depth + callee.subgraph_depth)
                call_depth = max(call_depth, callee.call_depth + 1)
    for found, limit, what in (
        (subgraph_depth, MAX_SUBGRAPH_DEPTH, "levels of nested subgraphs"),
        (call_depth, MAX_CALL_DEPTH, "levels of nested function calls"),
        (inlined, MAX_INLINED_NODES, "nodes from expanding its functions"),
    ):
        if found > limit:
            raise ModelError(
                f"The model is past the limit of {limit:,} {what}. Flatten or split it."
            )
    return _Extent(own + inlined, subgraph_depth, call_depth)


def _free_names(body: Body) -> set[str]:
    """Return the names that `body` takes from enclosing graphs, and refuse a cycle in it."""
    if isinstance(body, onnx.GraphProto):
        given = {value.name for value in body.input} | {t.name for t in body.initializer}
        given |= {tensor.values.name for tensor in body.sparse_initializer}
        outputs = {value.name for value in body.output}
    else:
        given, outputs = set(body.input), set(body.output)
    producers = {name: i for i, node in enumerate(body.node) for name in node.output if name}
    reads = [set(node.input).union(*map(_free_names, _subgraphs(node))) for node in body.node]
    sources = {i: [producers[n] for n in names if n in producers] for i, names in enumerate(reads)}
    if any(source >= i for i in sources for source in sources[i]):
        try:
            graphlib.TopologicalSorter(sources).prepare()
        except graphlib.CycleError as error:
            node = body.node[min(error.args[1])]
            raise ModelError(
                f"The graph has a cycle: the {node.op_type} that makes {node.output[0]!r} depends "
                "on its own result. Export the model again."
            ) from error
    if missing := outputs - given - producers.keys():
        raise ModelError(
            f"The output {min(missing)!r} of {body.name!r} is undefined: no node of that graph "
            "makes it. Export the model again."
        )
    return set().union(*reads) - given - producers.keys() - {""}
