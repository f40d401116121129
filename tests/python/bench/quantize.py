"""A quantize of a plain matrix, as a user of PyTorch writes it."""

import torch

from .formula import LIMITS, Array
from .problem import TYPES, Problem

LARGEST = {"s8": 127.5, "s4": 7.5, "u4": 7.5, "f8_e4m3": 448, "f4_e2m1": 6}


def encode(x: Array, type: str) -> Array:
    if type == "f4_e2m1":
        size = x.abs()
        steps = torch.minimum(torch.minimum(2 * size, size + 2), size / 2 + 4)
        x = steps.round().clamp(max=7) + 8 * (x < 0)
    else:
        x = (x if type == "f8_e4m3" else x.round()).clamp(*LIMITS[type])
    if type in ("s8", "f8_e4m3"):
        return x.to(getattr(torch, TYPES[type]))
    x = x.to(torch.int8).view(torch.uint8)
    return x[..., 0::2] & 15 | x[..., 1::2] << 4


def quantized(problem: Problem, x: Array) -> list[Array]:
    """The codes, and then the parameters."""
    scales, limit = problem.parameters.get("scales dst"), LARGEST[problem.dst.type]
    (rows, columns), type = (scales.shape, scales.type) if scales else ((1, 1), "f32")
    x, found = x.float().view(rows, x.shape[0] // rows, columns, -1), []
    if is_asymmetric := "zero-points dst" in problem.parameters:
        least = x.amin((1, 3), keepdim=True).clamp(max=0)
        size = (x.amax((1, 3), keepdim=True).clamp(min=0) - least) / 2
    else:
        size = x.abs().amax((1, 3), keepdim=True)
    whole = 1
    if "global" in problem.quantize:
        found.append(whole := size.max() / (limit * 448))
    if type == "e8m0":
        exponent = ((size.view(torch.int32) >> 23) - (int(limit).bit_length() - 1)).clamp(min=1)
        stored, scale = exponent.to(torch.uint8), (exponent << 23).view(torch.float32)
    else:
        stored = (size / limit / whole).to(getattr(torch, TYPES[type]))
        scale = stored.float() * whole
    x = x * (1 / scale)
    if is_asymmetric:
        zero_point = (-least / scale).round()
        found.append(zero_point.to(torch.uint8))
        x = x + zero_point
    if "swizzle" in problem.quantize:
        stored = stored.view(rows // 128, 4, 32, -1, 4).permute(0, 3, 2, 1, 4).contiguous()
    return [encode(x, problem.dst.type), stored, *found]
