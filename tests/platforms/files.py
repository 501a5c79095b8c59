"""One small INT8 file for each form and each speed pass."""

import numpy as np
from helpers import build, normal, session, untimed, weights
from onnx import helper

from quantizer.graph.protos import to_proto
from quantizer.passes.source import load_source
from quantizer.passes.speed import SPEED_PASSES

CONSTANTS = {
    "w": weights(64, 64),
    "wide": weights(64, 192),
    "b": normal(192),
    "k": weights(16, 16, 3, 3),
    "rgb": weights(16, 3, 3, 3),
    "odd": weights(22, 16, 1, 1),
    "back": weights(16, 22, 1, 1),
    "line": weights(16, 16, 3),
    "up": weights(16, 16, 2, 2),
    "gw": normal(1, 96, 64, std=0.1),
    "gr": normal(1, 96, 32, std=0.1),
    "lw": normal(1, 128, 64, std=0.1),
    "lr": normal(1, 128, 32, std=0.1),
    "half": 0.5,
    "zero": np.array(0),
    "pads": [0, 0, 1, 1, 0, 0, 1, 1],
    "twice": [1.0, 1, 2, 2],
    "heads": [2, 16, 4, 16],
    "middle": [1, 2],
    "lengths": np.int32([9, 16]),
    "seen": np.int32(np.arange(16) < [[9], [16]]),
    "shared_bias": normal(2, 1, 16, 16),
    "one": [1],
    "nine": [9],
    "far": [50],
}
TOKENS, PICTURES, RGB = (2, 16, 64), (2, 16, 8, 8), (2, 3, 16, 16)
PRODUCT = "[layer] y = MatMul(x, w)"
ATTENTION = """h = MatMul(x, w)
    a = Reshape(h, heads)  q = Transpose<perm=[0,2,1,3]>(a)
    c = Reshape(x, heads)  t = Transpose<perm=[0,2,3,1]>(c)
    d = Reshape(x, heads)  v = Transpose<perm=[0,2,1,3]>(d)
    s = MatMul(q, t)  p = Softmax(s)  m = MatMul(p, v)  y = Transpose<perm=[0,2,1,3]>(m)"""
# A mask for each sample, which the heads share.
MASK = "g = ReduceMean<axes=[2], keepdims=0>(x)  mask = Unsqueeze(g, middle)  "
MASKED = MASK + ATTENTION.replace("p = Softmax(s)", "z = Add(s, mask)  p = Softmax(z)")
CACHED = MASKED.replace(
    "t = Transpose<perm=[0,2,3,1]>(c)",
    "e = Transpose<perm=[0,2,1,3]>(c)  f = Concat<axis=2>(e)  t = Transpose<perm=[0,1,3,2]>(f)",
)
FUSED = "y = com.microsoft.Attention<num_heads=4{}>(x, wide, b{})"
# By name: the input's shape, the graph, and the form of the op called "layer".
FORMS = {
    **{
        f: (TOKENS, PRODUCT, f)
        for f in ("static", "dynamic", "dynamic_row", "blockwise", "storage")
    },
    "static_conv": (PICTURES, "[layer] c = Conv(x, k)  r = Relu(c)  y = Conv(r, k)", "static"),
    "integer_gru": (TOKENS, "[layer] y = GRU<hidden_size=32>(x, gw, gr)", "dynamic"),
    "integer_lstm": (TOKENS, "[layer] y = LSTM<hidden_size=32>(x, lw, lr)", "dynamic"),
    "integer_attention": (
        TOKENS,
        "t = Transpose<perm=[0,2,1]>(x)  [layer] y = MatMul(x, t)",
        "dynamic",
    ),
}
# By the name of the pass. A variant follows it after a dot.
PASSES = {
    "unfuse_layers": (TOKENS, 'y = Einsum<equation="abc,cd->abd">(x, w)'),
    "unfuse_attention": (TOKENS, FUSED.format("", "")),
    "unfuse_attention.lengths": (TOKENS, FUSED.format("", ", lengths")),
    "unfuse_attention.padded": (TOKENS, FUSED.format("", ", seen")),
    "unfuse_attention.causal": (TOKENS, FUSED.format(", unidirectional=1", "")),
    "unfuse_attention.biased": (TOKENS, FUSED.format("", ", , , shared_bias")),
    "leftovers": (TOKENS, "h = MatMul(x, w)  y = Mul(h, half)"),
    "fold_pads": (PICTURES, "p = Pad(x, pads)  y = Conv(p, k)"),
    "fold_input_affine": (PICTURES, "m = Mul(x, half)  a = Add(m, half)  y = Conv(a, k)"),
    "dead_rows": (TOKENS, "h = MatMul(x, w)  r = Relu(h)  y = Gather<axis=1>(r, zero)"),
    "left_weights": ((64, 16), "y = MatMul(w, x)"),
    "conv1d_as_matmul": (TOKENS, "y = Conv(x, line)"),
    "transposed_convs": (PICTURES, "y = ConvTranspose<strides=[2,2]>(x, up)"),
    "conv1d_as_conv2d": (TOKENS, "y = Conv(x, line)"),
    "stem": (RGB, "y = Conv<strides=[2,2], pads=[1,1,1,1]>(x, rgb)"),
    "align_channels": (PICTURES, "c = Conv(x, odd)  r = Relu(c)  y = Conv(r, back)"),
    "upsampling": (PICTURES, 'c = Conv(x, k)  r = Resize(c, "", twice)  y = Conv(r, k)'),
    "merge_moves": (
        (1, 64),
        """h = MatMul(x, w)  a = Slice(h, one, nine, one)  c = Slice(h, nine, far, one)
           j = Concat<axis=1>(c, a)  t = Transpose(j)  s = Slice(t, one, far)  y = Flatten(s)""",
    ),
    "fuse_attention": (TOKENS, ATTENTION),
    "fuse_attention.masked": (TOKENS, MASKED),
    "fuse_attention.cached": (TOKENS, CACHED),
    "fuse_attention.cached_unmasked": (TOKENS, CACHED.replace("Softmax(z)", "Softmax(s)")),
}


def float_model(shape, body):
    model = build(f"g (float{list(shape)} x) => (y) {{ {body} }}", **CONSTANTS)
    model.graph.output[0].type.tensor_type.elem_type = 1
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def float_models():
    for name, (shape, body, form) in FORMS.items():
        yield name, float_model(shape, body), shape, {"layer": {"form": form}}
    for each in SPEED_PASSES:
        for name in (each.name, *(name for name in PASSES if name.startswith(f"{each.name}."))):
            shape, body = PASSES[name]
            proposal = each.propose(load_source(float_model(shape, body)).model, ())
            assert proposal, f"{name} does not match its model"
            yield name, to_proto(proposal[0]), shape, {}


def write_files(folder):
    """NAME.onnx, and its input as raw floats. Returns each one's shape, output and report."""
    found = {}
    for name, model, shape, overrides in float_models():
        feeds = [normal(*shape, seed=seed) for seed in range(8)]
        result = untimed(model, feeds, effort="fast", overrides=overrides)
        result.save(folder / f"{name}.onnx")
        feeds[0].tofile(folder / f"{name}.input")
        found[name] = shape, session(result.model).run(None, {"x": feeds[0]})[0], result.report
    return found
