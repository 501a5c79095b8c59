"""Runs 1-D Convs, and the ops between them, as 2-D ones on [n, c, 1, t].

The runtime's fast float kernels, which keep channels in blocks and take in the Add after them, are
for 2-D Convs alone. A 1-D one copies its input once for every tap.
"""

import onnx_ir as ir

from ...graph.basics import is_constant, is_op
from .site import Edit, Site, plain_conv_weight, require, scalar_of, set_pads
from .speed_pass import SpeedPass

_UNARY = ("Elu", "Erf", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh")
_BINARY = ("Add", "Div", "Mul", "Sub")


def _is_conv(site: Site) -> bool:
    weight = plain_conv_weight(site)
    return weight is not None and weight.ndim == 3


def _data(site: Site) -> list[int]:
    """Return the inputs that would get the extra axis: none if the node cannot take it."""
    if _is_conv(site) or is_op(site.node, *_UNARY):
        return [0]
    places = [i for i, value in enumerate(site.node.inputs) if scalar_of(value) is None]
    if not is_op(site.node, *_BINARY) or any(is_constant(site.input(i)) for i in places):
        return []
    return places if all(len(site.input_dims(i)) == 3 for i in places) else []


def _region(first: Site) -> dict[ir.Node, list[int]]:
    region, pending = {first.node: [0]}, [first.node]
    for node in pending:
        makers = (first.at(node).input(i).producer() for i in region[node])
        for other in (*makers, *node.outputs[0].consumers()):
            if other is None or other in region or other.graph is not node.graph:
                continue
            if places := _data(first.at(other)):
                region[other] = places
                pending.append(other)
    return region


def _lift(first: Site) -> Edit:
    require(_is_conv(first))
    region, editor = _region(first), first.context.editor

    def make() -> None:
        for node, places in region.items():
            site = first.at(node)
            for i in (i for i in places if site.input(i).producer() not in region):
                node.replace_input_with(i, site.op("Unsqueeze", site.input(i), [2]))
            if _is_conv(site):
                _add_axis(site)
        for node in region:
            output = node.outputs[0]
            inside = [use for use in output.uses() if use.node in region]
            if output.is_graph_output() or len(inside) < len(output.uses()):
                editor.after(node, "Squeeze", first.constant([2]))
                for reader, index in inside:
                    reader.replace_input_with(index, output)

    return Edit(list(region), make)


def _add_axis(conv: Site) -> None:
    weight, (before, after) = conv.constant_input(1), conv.ints("pads", [0, 0])
    assert weight is not None
    conv.set_parameter(1, weight[:, :, None])
    set_pads(conv, [0, before, 0, after])
    conv.set_ints(
        kernel_shape=[1, weight.shape[2]],
        **{name: [1, *conv.ints(name, [1])] for name in ("strides", "dilations")},
    )


CONV1D_AS_CONV2D = SpeedPass(
    "conv1d_as_conv2d", "1-D Convs on the 2-D kernels", {"Conv": [_lift]}, helps_float=True
)
