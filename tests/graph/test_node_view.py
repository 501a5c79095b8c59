"""A node under the names of its ONNX schema."""

import onnx_ir as ir
import pytest
from helpers import build, weights

from quantizer import ModelError
from quantizer.graph.node_view import NodeView


def view(node, opset=17):
    text = f"g (float[n,4,6,6] x) => (float[n,4,6,6] y) {{ [it] {node} }}"
    model = ir.from_proto(build(text, opset, w=weights(4, 4, 1, 1), high=6.0))
    return NodeView(model.graph[0], model.opset_imports)


def test_connections_carry_dtypes_and_shapes():
    conv = view("y = Conv (x, w)")
    assert (conv.input_names, conv.output_names) == (["X", "W", "B"], ["Y"])
    assert conv.value("X").dtype == ir.DataType.FLOAT
    assert conv.value("W").shape == (4, 4, 1, 1)
    assert conv.value("Y").name == "y"


def test_an_omitted_input_does_not_shift_the_others():
    clip = view("y = Clip (x, , high)")
    assert clip.optional("min") is None
    assert clip.value("max").name == "high"


def test_a_variadic_input_holds_all_its_values():
    concat = view("y = Concat <axis = 0> (x, w, x)")
    assert [value.name for value in concat.values("inputs")] == ["x", "w", "x"]


def test_attributes_fall_back_to_the_defaults_of_the_models_opset():
    conv = view("y = Conv <strides = [1,1]> (x, w)")
    assert list(conv.attribute("strides")) == [1, 1]
    assert [conv.attribute(name) for name in ("group", "auto_pad", "pads")] == [1, "NOTSET", None]
    assert [view("y = Softmax (x)", opset).attribute("axis") for opset in (11, 13)] == [1, -1]


def test_an_op_without_a_schema_has_numbered_connections():
    custom = view("y = my.Op <gain = 2> (x, w)")
    assert (custom.value("input1").name, custom.value("output0").name) == ("w", "y")
    assert custom.attribute("gain") == 2


@pytest.mark.parametrize(
    ("method", "name", "message"),
    [
        ("value", "B", "'it' has nothing connected to B"),
        ("value", "Filter", "'it' has no connection 'Filter'"),
        ("attribute", "stride", "'it' has no attribute 'stride'.*strides"),
    ],
)
def test_a_missing_name_is_an_error_that_says_which(method, name, message):
    with pytest.raises(ModelError, match=message):
        getattr(view("y = Conv (x, w)"), method)(name)
