"""Casts with ml_dtypes. It answers a line `FROM TO COUNT` and codes with codes, as 64-bit words."""

import sys

import ml_dtypes
import numpy as np

TYPES: dict[str, type[np.generic]] = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8_e4m3": ml_dtypes.float8_e4m3fn,
    "f8_e5m2": ml_dtypes.float8_e5m2,
    "f4_e2m1": ml_dtypes.float4_e2m1fn,
    "e8m0": ml_dtypes.float8_e8m0fnu,
    "s4": ml_dtypes.int4,
    "u4": ml_dtypes.uint4,
}


def main() -> None:
    for request in sys.stdin.buffer:
        *names, count = request.decode().split()
        source, target = (np.dtype(TYPES[name]) for name in names)
        codes = np.frombuffer(sys.stdin.buffer.read(8 * int(count)), "<u8")
        with np.errstate(all="ignore"):
            results = codes.astype(f"u{source.itemsize}").view(source).astype(target)
        sys.stdout.buffer.write(results.view(f"u{target.itemsize}").astype("<u8").tobytes())
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
