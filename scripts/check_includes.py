"""Fails on an include that points the wrong way: check_includes.py SOURCE...

Run it from the project's root. Tests and benchmarks may include any layer.
"""

import re
import sys
from pathlib import Path

# From the bottom. A folder includes itself and those on earlier lines, never one on its own line.
LAYERS = (
    ("runtime/include",),
    ("simd/base",),
    ("simd/dispatch",),
    ("simd/vec",),
    ("simd/stats", "simd/quant", "simd/formats"),
    (
        "simd/norm",
        "simd/channel",
        "simd/product",
        "simd/attention",
        "simd/recurrent",
        "simd/pointwise",
    ),
    ("runtime/system",),
    ("runtime/parallel",),
    ("runtime/ops",),
    ("runtime/executor/nodes", "runtime/executor/formats"),
    ("runtime/executor/graph",),
    ("runtime/executor/models",),
    ("runtime/api",),
)
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
INCLUDE = re.compile(r'\s*#\s*include\s*(?:"([^"]+)"|<((?:simd|runtime|fusenorm)/[^>]+)>)')


def layer_of(path: str) -> str | None:
    return next((folder for folder in LEVELS if path.startswith(folder + "/")), None)


def fault(source: str, header: str) -> str | None:
    """Why `source` may not include `header`, if it may not."""
    if ".." in header.split("/") or "/" not in header:
        return "write its whole path from the project's root"
    if source.startswith(("tests/", "bench/")):
        return None
    public = header.startswith("fusenorm/")
    if source.startswith("runtime/hosts/"):
        own = "/".join(source.split("/")[:3]) + "/"
        return (
            None
            if public or header.startswith((own, "runtime/system/"))
            else "a host sees only the public headers and runtime/system"
        )
    here, there = layer_of(source), layer_of("runtime/include/" if public else header)
    if here is None or there is None:
        return f"{source if here is None else header} is in none of the library's layers"
    if here == there:
        return None
    if LEVELS[there] >= LEVELS[here]:
        return f"{there} is not beneath {here}"
    if public and not header.endswith(".h"):
        return "the library sees only the C headers"
    if header.endswith("-inl.h") and not source.startswith("simd/"):
        return "only kernels are compiled for each target"
    return None


def main(sources: list[str]) -> int:
    faults = [
        f"{source}:{number}: includes {match[1] or match[2]}: {reason}"
        for source in sources
        for number, line in enumerate(Path(source).read_text().splitlines(), 1)
        if (match := INCLUDE.match(line)) and (reason := fault(source, match[1] or match[2]))
    ]
    print(*faults, f"includes: {len(faults)} wrong in {len(sources)} files", sep="\n")
    return 1 if faults or not sources else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
