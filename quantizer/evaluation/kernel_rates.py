"""Measures a table of kernel rates on this machine, by timing a small model of each kernel."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from ..config import QuantizerConfig
from ..graph.basics import MICROSOFT, Array
from ..runtime.clock import time_each
from ..targets import TARGETS
from ..targets.rates import Rates
from .target_runtime import opener_for

_REPEATS = 4  # of each kernel in a row, so that the model's own ends count for little
_GRIDS: dict[str, Array] = {"step": np.array(0.05, "f"), "middle": np.array(128, np.uint8)}
_GRIDS |= {"fine": np.array(1e-3, "f"), "zero": np.array(0, np.int8)}
_QUANTIZE = "{y}q = QuantizeLinear({x}, step, middle)  {y}d = DequantizeLinear({y}q, step, middle)"
_ON_GRIDS = _QUANTIZE + "  {y}w = DequantizeLinear(w, fine, zero)  {y} = "
_BLOCKWISE = (
    "{y} = com.microsoft.MatMulNBits<K=512, N=512, bits=8, block_size=64, accuracy_level=4>"
    "({x}, w, steps)"
)
_PAIR = (
    "{y}q, {y}s, {y}z = DynamicQuantizeLinear({x})  {y}i = MatMulInteger({y}q, {y}q, {y}z, {y}z)"
    "  {y}f = Cast<to=1>({y}i)  {y} = Mul({y}f, {y}s)"
)


class _Kernel(NamedTuple):
    """`text` computes {y} from {x}, which both have `shape`, in so many `units` of work."""

    text: str
    shape: Sequence[int]
    units: int
    weight: Array | None = None
    repeats: int = _REPEATS


def measure_rates(config: QuantizerConfig) -> Rates:
    """Time the target's runtime. The rates of kernels that it lacks stay as its table has them."""
    target, threads = TARGETS[config.target], config.threads
    has_own_ops, opener = MICROSOFT in target.domains, opener_for(config)
    kernels = {n: k for n, k in _kernels().items() if has_own_ops or MICROSOFT not in k.text}
    feeds = [{"x": _noise(kernel.shape, np.float32)} for kernel in kernels.values()]
    sessions = [opener(_model(kernel), threads) for kernel in kernels.values()]
    seconds = dict(zip(kernels, time_each(sessions, feeds, threads).tolist(), strict=True))
    rates = {name: 1e9 * seconds[name] / (k.units * k.repeats) for name, k in kernels.items()}
    rates["unaligned"] = max(rates["unaligned"] / rates["integer_depthwise"], 1)
    return replace(target.rates, **rates)


def _kernels() -> dict[str, _Kernel]:
    def layer(op: str, shape: Sequence[int], weight: Sequence[int], uses: int) -> list[_Kernel]:
        """In float, and on integers."""
        units = uses * math.prod(weight)
        return [
            _Kernel(f"{{y}} = {op}({{x}}, w)", shape, units, _noise(weight, np.float32) / 1000),
            _Kernel(f"{_ON_GRIDS}{op}({{y}}d, {{y}}w)", shape, units, _noise(weight, np.int8)),
        ]

    def conv(channels: int, groups: int, side: int) -> list[_Kernel]:
        op, weight = f"Conv<pads=[1,1,1,1], group={groups}>", (channels, channels // groups, 3, 3)
        both = layer(op, (1, channels, side, side), weight, side * side)
        return [
            kernel._replace(repeats=4 * _REPEATS if groups > 1 else _REPEATS) for kernel in both
        ]

    rows, image, values = (128, 512), (1, 64, 48, 48), 64 * 48 * 48
    products, blocks = layer("MatMul", rows, (512, 512), 128), _noise((512, 8, 64), np.uint8)
    wide = layer("MatMul", (1, 2048), (2048, 2048), 4)[0]
    # Integer Convs keep the channels last, and float ones in blocks.
    turned = "  {y}t = Transpose<perm=[0,2,3,1]>({y}d)  {y}u = Sum({y}t)"
    turned += "  {y} = Transpose<perm=[0,3,1,2]>({y}u)"
    return {
        "node": _Kernel("{y} = Mul({x}, {x})", (1, 1), 1, repeats=200),
        "value": _Kernel("{y} = Add({x}, {x})", image, values),
        "weight_byte": wide._replace(repeats=1),
        "unfolding": layer("Conv<pads=[3,3]>", (1, 4, 4096), (4, 4, 7), 1024)[0],
        "border": _Kernel(_QUANTIZE + turned, (1, 256, 56, 56), 256 * 56 * 56, repeats=1),
        **dict(zip(("float_product", "integer_product"), products, strict=True)),
        "blockwise_product": products[0]._replace(text=_BLOCKWISE, weight=blocks),
        "pair_product": _Kernel(_PAIR, (256, 256), 256**3),
        **dict(zip(("float_conv", "integer_conv"), conv(128, 1, 14), strict=True)),
        **dict(zip(("float_depthwise", "integer_depthwise"), conv(128, 128, 28), strict=True)),
        "unaligned": conv(120, 120, 28)[1],
    }


def _model(kernel: _Kernel) -> ir.Model:
    names = ["x", *(f"t{i}_" for i in range(kernel.repeats))]
    body = [kernel.text.format(x=x, y=y) for x, y in pairwise(names)]
    # An integer kernel needs a scale for its result too.
    last = _QUANTIZE if kernel.text.startswith(_ON_GRIDS) else "{y}d = Identity({x})"
    shape = ",".join(map(str, kernel.shape))
    text = f"""<ir_version: 8, opset_import: ["": 17, "{MICROSOFT}": 1]>
        kernel (float[{shape}] x) => (float[{shape}] yd)
        {{ {" ".join(body)} {last.format(x=names[-1], y="y")} }}"""
    arrays = _GRIDS | {"w": kernel.weight, "steps": np.full((512, 8), 1e-3, "f")}
    proto = onnx.parser.parse_model(text)
    used = {name: a for name, a in arrays.items() if a is not None}
    proto.graph.initializer.extend(map(onnx.numpy_helper.from_array, used.values(), used))
    return ir.from_proto(proto)


def _noise(shape: Sequence[int], dtype: type) -> Array:
    return np.resize(np.random.default_rng(0).integers(-60, 60, 1021).astype(dtype), shape)
