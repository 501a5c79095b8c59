"""On x86 without VNNI, no input can saturate the kernels that read our weights.

Unsigned weights never saturate, so the same codes stored as uint8 give the right answer.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import build, normal
from onnx import ModelProto, TensorProto, numpy_helper

from quantizer import QuantizerConfig, quantize

# The op, its input's shape, its weights' shapes, and its output's rank.
CASES = {
    "conv 1-D": ("Conv", (1, 8, 12), [(8, 8, 3)], 3),
    "conv 2-D": ("Conv <pads = [1,1,1,1]>", (1, 16, 6, 6), [(16, 16, 3, 3)], 4),
    "conv 3-D": ("Conv", (1, 4, 4, 4, 4), [(8, 4, 2, 3, 3)], 5),
    "conv pointwise": ("Conv", (1, 32, 4, 4), [(16, 32, 1, 1)], 4),
    "conv odd channels": ("Conv", (1, 3, 7, 7), [(5, 3, 3, 3)], 4),
    "conv one channel": ("Conv", (1, 1, 7, 7), [(8, 1, 3, 3)], 4),
    "conv grouped": ("Conv <group = 2>", (1, 10, 6, 6), [(8, 5, 3, 3)], 4),
    "conv channel multiplier": ("Conv <group = 4>", (1, 4, 6, 6), [(8, 1, 3, 3)], 4),
    "conv depthwise": ("Conv <group = 16>", (1, 16, 6, 6), [(16, 1, 3, 3)], 4),
    "matmul": ("MatMul", (6, 33), [(33, 16)], 2),
    "matmul one row": ("MatMul", (1, 64), [(64, 16)], 2),
    "gemm": ("Gemm <transB = 1>", (6, 33), [(16, 33)], 2),
    "lstm": ("LSTM <hidden_size = 7>", (3, 2, 9), [(1, 28, 9), (1, 28, 7)], 4),
}
RUNNER = """
import pathlib, sys
import numpy as np, onnxruntime as ort
for path in pathlib.Path(sys.argv[1]).glob("*.onnx"):
    x = np.load(path.with_name(path.name.split(".")[0] + ".npy"))
    np.save(f"{path}.npy", ort.InferenceSession(str(path)).run(None, {"x": x})[0])
"""


def avx2_launcher():
    cpu = Path("/proc/cpuinfo")
    if platform.machine() != "x86_64" or not cpu.exists() or "avx2" not in cpu.read_text():
        pytest.skip("needs Linux on a CPU with AVX2")
    if "vnni" not in cpu.read_text():
        return []
    if not shutil.which("valgrind"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs valgrind, which hides VNNI")
    return ["valgrind", "-q", "--tool=none"]


def hostile(shape):
    """Values near the largest, so that only a pairing that the scales foresaw is safe."""
    return np.sign(normal(*shape) + 0.5) * (0.1 - np.abs(normal(*shape, seed=1, std=0.004)))


def with_codes(model, change):
    changed = ModelProto()
    changed.CopyFrom(model)
    for node in changed.graph.node:
        if node.op_type == "MatMulIntegerToFloat" and not any(node.input[5:6]):
            node.input[5:6] = [name := f"{node.name}_zero"]  # which has to change with the codes
            changed.graph.initializer.append(numpy_helper.from_array(np.array(0, np.int8), name))
    for tensor in changed.graph.initializer:
        if tensor.data_type == TensorProto.INT8:
            codes = np.asarray(change(numpy_helper.to_array(tensor).astype(int)))
            tensor.CopyFrom(numpy_helper.from_array(codes, tensor.name))
    return changed


def unsigned(codes):
    return (codes + 128).astype(np.uint8)


def full_range(codes):
    return (127 * np.sign(codes)).astype(np.int8)


def tight(op, shape):
    """Signs run - + + -, so our pairs cancel, codes reach 127, and other pairs saturate."""
    is_conv = op.startswith("Conv")
    summed = 1 if is_conv else 0 if op == "MatMul" else -1
    w = np.moveaxis(np.abs(hostile(shape)), summed, -1)
    rows = w.reshape((len(w), -1) if is_conv else (-1, w.shape[-1]))
    rows = rows * np.resize([-1, 1, 1, -1], rows.shape[1])
    return np.moveaxis(rows.reshape(w.shape), -1, summed)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    launcher, folder = avx2_launcher(), tmp_path_factory.mktemp("avx2")
    for case, (op, x_shape, shapes, rank) in CASES.items():
        x = np.where(normal(*x_shape) > -1, 1, 0).astype(np.float32)  # codes of 255 and 0
        np.save(folder / f"{case}.npy", x)
        for kind in ("hostile", "tight"):
            made = [hostile(s) if kind == "hostile" else tight(op, s) for s in shapes]
            constants = dict(zip("wr", made, strict=False))
            model = build(
                f"g (float{list(x_shape)} x) => (float[{','.join('?' * rank)}] y) "
                f"{{ y = {op} (x, {', '.join(constants)}) }}",
                **constants,
            )
            config = QuantizerConfig(effort="fast", progress=False, min_sqnr_db=-99)
            if op.startswith("Conv"):
                config.set_scale_algo("Conv", "X", "MAX")  # a rule keeps the layer static
            result = quantize(model, config, [x])
            assert result.plan.ops[0].form.is_integer
            versions = {kind: result.model}
            if kind == "hostile":
                versions["full"] = with_codes(result.model, full_range)
            for name, signed in versions.items():
                for version in (signed, with_codes(signed, unsigned)):
                    path = folder / f"{case}.{name}.{version is signed}.onnx"
                    path.write_bytes(version.SerializeToString())
    subprocess.run([*launcher, sys.executable, "-c", RUNNER, folder], check=True, timeout=600)
    return lambda case, name: [
        np.load(folder / f"{case}.{name}.{s}.onnx.npy") for s in (True, False)
    ]


@pytest.mark.parametrize("kind", ["hostile", "tight"])
@pytest.mark.parametrize("case", CASES)
def test_our_weights_do_not_saturate(outputs, case, kind):
    np.testing.assert_allclose(*outputs(case, kind), atol=1e-6)


@pytest.mark.parametrize("case", [case for case in CASES if case != "conv depthwise"])
def test_full_8_bit_weights_do_saturate(outputs, case):
    assert not np.allclose(*outputs(case, "full"), atol=1e-3)
