"""`restride convert` as a function."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex

from . import _native


def convert(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    to: str,
    *,
    group_size: int | None = None,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    mix: Mapping[str, str] | None = None,
    imatrix: str | os.PathLike[str] | None = None,
    search: bool = True,
    engine: str = "cpu",
    dry_run: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Quantizes the Hugging Face model in a folder, or turns a quantized one back into floats.

    It is `restride convert MODEL OUT --to=TO`, has that command's options, and returns the report
    that `--json` prints. On a terminal it shows its progress. Ctrl-C stops it, and leaves `out`
    as it was. `mix` maps patterns to schemes, and `search=False` is `--no-search`.
    """
    import json

    if not isinstance(group_size, SupportsIndex | None):
        raise TypeError(f"group_size: is {group_size!r}; give an integer such as 32, 64 or 128")
    if group_size is not None and not 0 < group_size < 2**31:
        raise ValueError(f"group_size: is {group_size!r}; give a size such as 32, 64 or 128")
    included, excluded = (
        [own] if isinstance(own, str) else list(own) for own in (include, exclude)
    )
    if not isinstance(mix, Mapping | None):
        raise TypeError(f"mix: is {mix!r}; give a dict such as {{'down_proj': 'int8'}}")
    options: dict[str, object] = {
        "to": to,
        "group_size": group_size,
        "include": included,
        "exclude": excluded,
        "mix": [f"{pattern}={scheme}" for pattern, scheme in (mix or {}).items()],
        "imatrix": imatrix,
        "search": search,
        "engine": engine,
        "dry_run": dry_run,
        "force": force,
    }
    report: dict[str, Any] = json.loads(_native.convert(model, out, options))
    return report
