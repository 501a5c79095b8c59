"""A pass keeps the result of every call that the float model accepts, whatever the warm-up shows.

Each pattern declares one name for axes that need not be equal, and is fed any sizes there.
"""

import itertools
from functools import cache

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from helpers import build, normal, session, weights
from hypothesis import given, settings
from hypothesis import strategies as st

from quantizer import QuantizerConfig
from quantizer.graph.symbolic_shapes import SymbolicShapes
from quantizer.passes.source import load_source, run_passes
from quantizer.passes.speed import SPEED_PASSES

pytestmark = pytest.mark.recent  # older kernels fail on empty tensors

CONSTANTS = {
    **{name: weights(8, 8, seed=i) for i, name in enumerate(("w", "wq", "wk", "wv"))},
    **{"line": weights(4, 4, 4), "up": weights(4, 4, 4), "up2": weights(4, 4, 2, 2)},
    **{"square": weights(4, 4, 3, 3), "rgb": weights(4, 3, 3, 3), "cube": weights(2, 4, 8)},
    **{"odd": weights(7, 4, 1, 1), "back": weights(4, 7, 1, 1), "wide": weights(8, 24)},
    **{"i0": [0], "i1": [1], "i2": [2], "i4": [4], "rest": [-1], "end": [2**62], "far": [-99]},
    **{"first": 0, "last": -1, "half": 0.5, "nothing": 0.0, "unit": [1.0], "b3": normal(24)},
    **{"heads": [0, 0, 2, 4], "joined": [0, 0, 8], "fours": [0, 4], "middle": [1, 2]},
    **{"pads": [0, 0, 1, 1, 0, 0, 1, 1], "twice": [1.0, 1, 2, 2], "before": [1 - 2**63]},
    **{"three": 3.0, "six": 6.0, "blank": np.zeros((1, 1)), "flat": [1, 8]},
}


def split(name, source, order="[0,2,1,3]", target="heads"):
    return f"""{name}m = MatMul({source}, w{name})  {name}r = Reshape({name}m, {target})
               {name} = Transpose<perm={order}>({name}r) """


def attention(keys="x", values="x", mask="mask"):
    operands = split("q", "x") + split("k", keys, "[0,2,3,1]") + split("v", values)
    return operands + mixing(mask)


def mixing(mask="mask"):
    return f"""s = MatMul(q, k)  a = {f"Add(s, {mask})" if mask else "Mul(s, half)"}  p = Softmax(a)
               c = MatMul(p, v)  y = Transpose<perm=[0,2,1,3]>(c)"""


TOKENS, MASK = "float[batch,t,8] x", "float[batch,1,t,t] mask"
LINES, PICTURES = "float[batch,4,t] x", "float[batch,4,t,t] x"
PAIR = "float[batch,8] x, float[batch,8] z"
SIZES = "size = Shape(x)  b = Gather(size, i0)  t = Gather(size, i1) "
MERGED = f"""{SIZES} bh = Mul(b, i2)  merged = Concat<axis=0>(bh, rest, i4)
    {split("q", "x")} q3 = Reshape(q, merged)  k3 = Reshape(cache, merged)
    held = Shape(k3)  n = Gather(held, i1)  turned = Transpose<perm=[0,2,1]>(k3)
    s3 = MatMul(q3, turned)  apart = Concat<axis=0>(b, i2, t, n)  s = Reshape(s3, apart)
    a = Add(s, mask)  again = Concat<axis=0>(bh, t, n)  a3 = Reshape(a, again)
    p = Softmax(a3)  c3 = MatMul(p, k3)  out = Concat<axis=0>(b, i2, t, i4)  y = Reshape(c3, out)"""
# By name: the passes that must match, the inputs, and the graph.
PATTERNS = {
    "einsum": ("unfuse_layers", "float[n,t,t] x", 'y = Einsum<equation="abc,bcd->ad">(x, cube)'),
    "fused": ("unfuse_attention", TOKENS, "y = com.microsoft.Attention<num_heads=2>(x, wide, b3)"),
    "two_batches": (
        "",
        PAIR,
        """h = Transpose(z)  s = MatMul(x, h)  size = Shape(z)  n = Gather(size, i0)
           target = Concat<axis=0>(n, rest)  y = Reshape(s, target)""",
    ),
    "enlarged_softmax": (
        "",
        "float[1,8] x, float[batch,8] z",
        """s = MatMul(x, w)  a = Add(s, z)  p = Softmax(a)  size = Shape(p)  n = Gather(size, first)
           count = Cast<to=1>(n)  y = Div(p, count)""",
    ),
    "blank_mask": (
        "",
        PAIR,
        "size = Shape(z)  m = Expand(blank, size)  a = Add(x, m)  y = Relu(a)",
    ),
    "idle_reshape": ("", "float[batch,t] x", "r = Reshape(x, fours)  y = Relu(r)"),
    "copied_size": (
        "",
        "float[batch,t] x, float[batch] z",
        """size = Shape(z)  target = Concat<axis=0>(size, rest)  r = Reshape(x, target)
           own = Shape(r)  n = Gather(own, i0)  again = Concat<axis=0>(rest, n)
           y = Reshape(x, again)""",
    ),
    "computed_target": (
        "leftovers",
        f"{TOKENS}, float[batch,t,8] z",
        f"""h = Relu(x)  {SIZES.replace("(x)", "(h)")}  a = Add(h, z)
            target = Concat<axis=0>(b, t, rest, i4)  y = Reshape(a, target)""",
    ),
    "factor": ("leftovers", TOKENS, "h = MatMul(x, w)  y = Mul(h, half)"),
    "root": ("", "float x", "a = Abs(x)  r = Sqrt(a)  i = Div(unit, r)  y = Mul(x, i)"),
    "merged_heads": (
        "leftovers",
        f"{TOKENS}, float[batch,2,t,4] cache, {MASK}",
        MERGED,
    ),
    "attention": ("fuse_attention", f"{TOKENS}, {MASK}", attention()),
    "key_mask": ("fuse_attention", f"{TOKENS}, float[batch,t] mask", attention()),
    "cross_attention": (
        "fuse_attention",
        f"{TOKENS}, float[batch,t,8] z, float[batch,t,8] u, {MASK}",
        attention("z", "u"),
    ),
    "unmasked": ("fuse_attention", f"{TOKENS}, float[batch,t,8] z", attention("z", "z", "")),
    "cached_attention": (
        "fuse_attention",
        f"{TOKENS}, float[batch,2,t,4] z, float[batch,2,t,4] v, {MASK}",
        f"{split('q', 'x')} k = Transpose<perm=[0,1,3,2]>(z) {mixing()}",
    ),
    "mask_with_more_axes": ("", f"{TOKENS}, float[batch,1,1,1,1] m", attention(mask="m").replace(
        "y = Transpose<perm=[0,2,1,3]>(c)", "y = Relu(c)"
    )),
    "first_row": (
        "dead_rows",
        f"{TOKENS}, float[batch,t,8] z",
        "h = MatMul(x, w)  a = Add(h, z)  r = Reshape(a, heads)  y = Slice(r, i0, i1, i1)",
    ),
    "last_row": (
        "dead_rows fuse_attention",
        f"{TOKENS}, {MASK}",
        attention().replace(" y =", " o =")
        + " j = Reshape(o, joined)  h = MatMul(j, w)  y = Gather<axis=1>(h, last)",
    ),
    "left_weight": ("left_weights", "float[batch,8,t] x", "y = MatMul(w, x)"),
    "frames": ("conv1d_as_matmul", LINES, "y = Conv<pads=[2,1]>(x, line)"),
    "blocks": ("conv1d_as_matmul", LINES, "y = Conv<strides=[2], pads=[2,2]>(x, line)"),
    "lifted": (
        "conv1d_as_conv2d",
        f"{LINES}, float[batch,4,t] z",
        "c = Conv<pads=[2,1]>(x, line)  y = Add(c, z)",
    ),
    "transposed_1d": ("transposed_convs", LINES, "y = ConvTranspose<strides=[2],pads=[1,1]>(x,up)"),
    "transposed_2d": ("transposed_convs", PICTURES, "y = ConvTranspose<strides=[2,2]>(x, up2)"),
    "padded": ("fold_pads", PICTURES, "p = Pad(x, pads)  y = Conv(p, square)"),
    "affine": (
        "fold_input_affine",
        PICTURES,
        "m = Mul(x, half)  a = Add(m, half)  y = Conv<pads=[1,1,1,1]>(a, square)",
    ),
    "stem": ("stem", "float[batch,3,t,t] x", "y = Conv<strides=[2,2], pads=[1,1,1,1]>(x, rgb)"),
    "channels": ("align_channels", PICTURES, "c = Conv(x, odd)  r = Relu(c)  y = Conv(r, back)"),
    "upsampling": ("upsampling", "float[batch,4,2,3] x", 'y = Resize(x, "", twice)'),
    "backward_slice": (
        "merge_moves",
        "float[1,4,8] x",
        "s = Slice(x, far, before, i1, rest)  c = Transpose<perm=[0,2,1]>(s)  y = Reshape(c, flat)",
    ),
    "hard_swish": (
        "",
        PAIR,
        """a = Add(x, three)  c = Clip(a, nothing, six)  m = Mul(x, c)  d = Div(m, six)
           e = Mul(d, unit)  y = Add(e, z)""",
    ),
}  # fmt: skip


def open_plainly(model):
    """Without the buffer reuse and the fusions in which onnxruntime trusts the axes' names."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = False
    return ort.InferenceSession(model.SerializeToString(), options)


def model_of(name):
    _, inputs, body = PATTERNS[name]
    model = build(f"g ({inputs}) => (float[] y) {{ {body} }}", **CONSTANTS)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def free_axes(model):
    shapes = (value.type.tensor_type.shape.dim for value in model.graph.input)
    return [dim.dim_param for shape in shapes for dim in shape if dim.dim_param]


def feed_of(model, sizes):
    free, feed = iter(sizes), {}
    for seed, value in enumerate(model.graph.input):
        shape = [dim.dim_value or next(free) for dim in value.type.tensor_type.shape.dim]
        feed[value.name] = np.asarray(normal(*shape, seed=seed))
    return feed


@cache
def versions(name):
    """Sessions of the model, and of what the passes make of it: each named one, and all in turn."""
    model, named = model_of(name), PATTERNS[name][0].split()
    warmup = feed_of(model, [2, 4] if name == "idle_reshape" else itertools.repeat(2))
    start = run_passes(load_source(model), QuantizerConfig(), [warmup]).model
    changed = [start]
    for passes in ([each for each in SPEED_PASSES if each.name in named], SPEED_PASSES):
        current = start
        for each in passes:
            proposal = each.propose(current, ())
            assert proposal or passes is SPEED_PASSES, f"{each.name} does not match"
            current = proposal[0] if proposal else current
        changed.append(current)
    protos = list(map(ir.to_proto, changed))
    optimized = [session(without_names(protos[-1]))] if named else []
    return model, open_plainly(model), [*map(open_plainly, protos), *optimized]


def without_names(model):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    for value in (*copy.graph.input, *copy.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
    return copy


def accepted(opened, feed):
    try:
        return opened.run(None, feed)
    except Exception:  # onnxruntime's errors share no base class
        return None


@st.composite
def odd_sizes(draw, names):
    """Most axes of one name are equal, so that many calls are valid. The others are anything."""
    usual = {name: draw(st.sampled_from([2, 3, 1, 5, 4, 0])) for name in dict.fromkeys(names)}
    return [draw(st.sampled_from([usual[name]] * 4 + [1, 1, 0, 2, 4])) for name in names]


@pytest.mark.parametrize("name", PATTERNS)
def test_the_passes_keep_every_valid_call(name):
    model, original, changed = versions(name)
    valid = []

    @settings(max_examples=120)
    @given(odd_sizes(free_axes(model)))
    def check(sizes):
        feed = feed_of(model, sizes)
        if wanted := accepted(original, feed):
            valid.append(sizes)
            for each in changed:
                got = each.run(None, feed)[0]
                np.testing.assert_allclose(got, wanted[0], rtol=1e-4, atol=1e-4, strict=True)

    check()
    assert valid


@pytest.mark.parametrize("name", PATTERNS)
def test_sizes_with_one_symbol_are_equal_on_every_valid_call(name):
    model = load_source(model_of(name)).model
    dims = {v.name: d for v, d in SymbolicShapes(model).dims.items() if v.producer()}
    proto = ir.to_proto(model)
    del proto.graph.output[:], proto.graph.value_info[:]
    proto.graph.output.extend(
        onnx.ValueInfoProto(name=each) for each in ["y", *dims.keys() - {"y"}]
    )
    opened = open_plainly(proto)

    @given(odd_sizes(free_axes(proto)))
    def check(sizes):
        meanings = {}
        results = accepted(opened, feed_of(proto, sizes)) or ()
        for output, array in zip(proto.graph.output, results, strict=False):
            for symbol, size in zip(dims.get(output.name, array.shape), array.shape, strict=True):
                meant = symbol if isinstance(symbol, int) else meanings.setdefault(symbol, size)
                assert meant == size, output.name

    check()


@pytest.mark.parametrize(
    ("name", "sizes", "shape"),
    [
        ("two_batches", [1, 5], (5, 1)),
        ("enlarged_softmax", [5], (5, 8)),
        ("blank_mask", [1, 5], (5, 8)),
        ("idle_reshape", [0, 3], (0, 4)),
        ("einsum", [3, 1, 4], (3, 8)),
        ("attention", [1, 1, 3, 4, 1], (3, 4, 2, 4)),
        ("cross_attention", [1, 2, 1, 1, 3, 4, 1, 2, 4], (3, 2, 2, 4)),
        ("transposed_1d", [0, 5], (0, 4, 10)),
        ("blocks", [0, 6], (0, 4, 4)),
        ("backward_slice", [], (1, 8)),
    ],
)
def test_calls_that_a_warm_up_would_lack(name, sizes, shape):
    model, original, changed = versions(name)
    feed = feed_of(model, sizes)
    (want,) = original.run(None, feed)
    assert want.shape == shape
    for each in changed:
        np.testing.assert_allclose(each.run(None, feed)[0], want, atol=1e-4, strict=True)


def test_attention_copies_no_operand_that_provably_fits():
    """Behind a first block, the tokens have the batch size of the mask already."""
    body = "u = Unsqueeze(seen, middle)  j = Unsqueeze(seen, i2)  x = Add(tokens, j) "
    model = build(
        f"""g (float[batch,t,8] tokens, float[batch,t] seen) => (float[] y) {{
            {body} {attention(mask="u")} }}""",
        **CONSTANTS,
    )
    fused, _ = SPEED_PASSES[-1].propose(load_source(model).model, ())
    layers = [node for node in fused.graph if node.op_type == "MatMul"]
    readers = {reader.op_type for node in layers for reader in node.outputs[0].consumers()}
    assert readers == {"MultiHeadAttention", "Gather"}  # which takes the keys that are seen
