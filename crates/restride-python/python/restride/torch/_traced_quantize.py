"""What the compiler traces in the place of `quantize` and `dequantize`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native, _quantized
from . import _operators
from ._traced import fixed, indices, ops, result, torch_type

TILES = {"swizzled": (128, 4), "tiles-8x4": (8, 4)}


@torch.compiler.assume_constant_result
def format_facts(scheme: str, group: Any, scale_dtype: Any, rank: int) -> tuple[Any, ...]:
    codes, scales, sizes, has_global_scale = _native.format_facts(scheme, group, scale_dtype, rank)
    return codes, scales, tuple(sizes), has_global_scale


@torch.compiler.assume_constant_result
def is_same_format(first: tuple[Any, ...], second: tuple[Any, ...], rank: int) -> bool:
    """Each has a scheme, a group, a type of scales and a layout of scales."""
    facts = [
        (_native.format_facts(scheme, group, scale_dtype, rank), scale_layout or "row-major")
        for scheme, group, scale_dtype, scale_layout in (first, second)
    ]
    return facts[0] == facts[1]


@torch.compiler.assume_constant_result
def encoded(**options: Any) -> str:
    return _operators.encoded(options)


def rounded_up(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple


def new_codes(x: Tensor, type_name: str) -> Tensor:
    if type_name in ("u4", "f4_e2m1"):
        return x.new_empty([*x.shape[:-1], (x.shape[-1] + 1) // 2], dtype=torch.uint8)
    return x.new_empty(x.shape, dtype=torch_type(type_name))


def new_scales(x: Tensor, counts: Sequence[int], dtype: Any, layout: str | None) -> Tensor:
    if layout is None or layout == "row-major":
        return x.new_empty(counts, dtype=dtype)
    *leading, rows, columns = counts
    if layout in TILES:
        shape = [*leading, rounded_up(rows, TILES[layout][0]), rounded_up(columns, 4)]
        return x.new_empty(shape, dtype=dtype)
    if dtype.itemsize == 1:
        dtype, columns = torch.int32, (columns + 3) // 4
    return x.new_empty([*leading, columns, rounded_up(rows, 4)], dtype=dtype).mT[..., :rows, :]


def apart(global_scale: Any) -> tuple[Tensor | None, dict[str, Any]]:
    """A global scale as an operator takes it, which is as a tensor or else among the options."""
    if global_scale is None or isinstance(global_scale, Tensor):
        return global_scale, {}
    return None, {"global_scale": fixed(global_scale)}


def quantize(
    x: Tensor,
    scheme: str,
    *,
    group: Any = None,
    scale_layout: str | None = None,
    times: Tensor | None = None,
    out: Any = None,
    index: Any = None,
    count: Tensor | None = None,
    global_scale: Any = None,
    scale_dtype: Any = None,
    asymmetric: bool = False,
    seed: int = 0,
    **choices: Any,
) -> _quantized.Quantized[Tensor]:
    group, choices = fixed(group), {name: fixed(value) for name, value in choices.items()}
    asymmetric = asymmetric or scheme == "int4-asym"
    codes_type, scale_type, sizes, has_global = format_facts(scheme, group, scale_dtype, x.ndim)
    if out is None:
        pairs = zip(x.shape, sizes, strict=True)
        counts = [1 if size is None else (dim + size - 1) // size for dim, size in pairs]
        scales = new_scales(x, counts, torch_type(scale_type), scale_layout)
        written = [new_codes(x, codes_type), scales]
        written += [x.new_empty(counts, dtype=torch.int32)] if asymmetric else []
    elif isinstance(out, _quantized.Quantized):
        own = (out.scheme, fixed(out.group), out.scale_dtype, out.scale_layout)
        is_same = is_same_format(own, (scheme, group, scale_dtype, scale_layout), x.ndim)
        if not is_same or (out.zero_points is None) == asymmetric:
            raise ValueError("out: is quantized in another way than this call asks for")
        written = [out.codes, out.scales, out.zero_points][: 2 + asymmetric]
    else:
        written = list(out)
    given, number = apart(global_scale)
    if has_global and global_scale is None:
        global_scale = x.new_empty([], dtype=torch.float32)
        written.append(global_scale)

    stored = {"group": group, "scale_layout": scale_layout, "scale_dtype": scale_dtype}
    options = encoded(scheme=scheme, asymmetric=asymmetric, **stored, **number, **choices)
    index = None if index is None else indices(index, x)[0]
    ops.quantize(written, x, times, index, count, given, seed, options)
    shape = (*written[0].shape[:-1], x.shape[-1])
    if isinstance(out, _quantized.Quantized):
        out.shape, out.global_scale = shape, global_scale
        return out
    zero_points = written[2] if asymmetric else None
    return _quantized.Quantized(
        written[0],
        written[1],
        scheme,
        shape,
        **stored,
        zero_points=zero_points,
        global_scale=global_scale,
    )


def dequantize(
    quantized: _quantized.Quantized[Tensor], dtype: Any = None, *, out: Tensor | None = None
) -> Tensor:
    own = quantized
    out = result(
        own.scales, own.shape, torch.float32 if dtype is None and out is None else dtype, out
    )
    given, number = apart(own.global_scale)
    stored = {"scale_layout": own.scale_layout, "scale_dtype": own.scale_dtype}
    options = encoded(scheme=own.scheme, group=fixed(own.group), **stored, **number)
    ops.dequantize(out, own.codes, own.scales, own.zero_points, given, list(own.shape), options)
    return out
