import os
from collections.abc import Sequence
from typing import Any, Literal, TypeVar, final, overload

from ._quantized import Quantized

_Array = TypeVar("_Array")
_Path = str | os.PathLike[str]

VERSION: str

@final
class batch:
    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, exception: object, traceback: object, /) -> None: ...

def contiguous(x: _Array, dtype: Any = None, *, out: _Array | None = None) -> _Array: ...
def copy(dst: Any, src: Any, *, scale: Any = None, rounding: str | None = None) -> None: ...
def concat(
    xs: Sequence[_Array], axis: int = 0, dtype: Any = None, *, out: _Array | None = None
) -> _Array: ...
def split(
    x: _Array,
    sizes: int | Sequence[int],
    axis: int = 0,
    dtype: Any = None,
    *,
    out: list[_Array] | None = None,
) -> list[_Array]: ...
def reorder(
    x: _Array,
    src: str,
    dst: str,
    dtype: Any = None,
    *,
    dims: Sequence[int] | None = None,
    out: _Array | None = None,
) -> _Array: ...
@overload
def gather(
    src: list[_Array] | tuple[_Array, ...],
    index: Any,
    axis: int = 0,
    dtype: Any = None,
    *,
    scale: Any = None,
    out: list[_Array] | None = None,
    paged: bool = False,
    count: Any = None,
) -> list[_Array]: ...
@overload
def gather(
    src: _Array,
    index: Any,
    axis: int = 0,
    dtype: Any = None,
    *,
    scale: Any = None,
    out: _Array | None = None,
    paged: bool = False,
    count: Any = None,
) -> _Array: ...
def scatter(
    dst: Any,
    index: Any,
    src: Any,
    *,
    scale: Any = None,
    count: Any = None,
    src_index: Any = None,
    src_paged: bool = False,
    rounding: str | None = None,
) -> None: ...
def set_tuning(enabled: bool) -> None: ...
def slots(
    table: _Array,
    requests: _Array,
    positions: _Array,
    page_size: int,
    dtype: Any = None,
    *,
    starts: _Array | None = None,
    out: _Array | None = None,
) -> _Array: ...
def quantize(
    x: _Array,
    scheme: str,
    *,
    group: int | tuple[int, ...] | Literal["tensor"] | None = None,
    scale_layout: str | None = None,
    activation: str | None = None,
    times: _Array | None = None,
    out: Quantized[_Array] | Sequence[_Array] | None = None,
    index: Any = None,
    count: _Array | None = None,
    global_scale: _Array | float | None = None,
    clip: tuple[float, float] | None = None,
    scale_dtype: Any = None,
    asymmetric: bool = False,
    divide: bool = False,
    power_of_two: bool = False,
    limit: float | None = None,
    magnitude_floor: float | None = None,
    magnitude_ceiling: float | None = None,
    scale_floor: float | None = None,
    scale_ceiling: float | None = None,
    exponent_rule: str | None = None,
    rounding: str | None = None,
    seed: int = 0,
) -> Quantized[_Array]: ...
def dequantize(
    quantized: Quantized[_Array], dtype: Any = None, *, out: _Array | None = None
) -> _Array: ...

# The rest serves the package's own modules.

def common_type(dtypes: Sequence[Any]) -> str: ...
def convert(model: _Path, out: _Path, options: dict[str, object]) -> str: ...
def forget_requests() -> None: ...
def forget_stream(ordinal: int, handle: int) -> None: ...
def format_facts(
    scheme: str, group: Any, scale_dtype: Any, rank: int
) -> tuple[str, str, list[int | None], bool]: ...
def has_open_batch() -> bool: ...
def main(words: list[str], interpreter: _Path) -> int: ...
def reordered_shape(
    shape: Sequence[int], src: str, dst: str, dims: Sequence[int] | None
) -> list[int]: ...
def wait_for_stream(ordinal: int, handle: int) -> None: ...
