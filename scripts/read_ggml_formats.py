"""Asks ggml's dequantizer about its formats: read_ggml_formats.py LIBGGML_BASE

It writes the codebooks in simd/formats/, and for each format of the list the tests' quant blocks
with the values that ggml gives them. Run clang-format on the codebooks afterwards.
"""

import ctypes
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[1]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]


class Format:
    def __init__(self, ggml: ctypes.CDLL, name: str, values: int, size: int) -> None:
        self.name, self.values, self.size = name, values, size
        self._function = getattr(ggml, "dequantize_row_" + name.replace("_k", "_K"))
        self._function.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)

    def dequantize(self, blocks: Bytes) -> Floats:
        blocks = np.ascontiguousarray(blocks)
        values = np.empty((len(blocks), self.values), np.float32)
        self._function(blocks.ctypes.data, values.ctypes.data, values.size)
        return values


class Probe(NamedTuple):
    """How to make a quant block whose first values are one entry of the codebook."""

    entries: int
    width: int  # Values in an entry.
    unit: float  # What a level of 1 then stands for.
    high_byte: int = 3  # Where an index keeps its bits past the eighth.
    start: tuple[int, ...] = (0x00, 0x3C)  # A scale of 1. The index follows it.


PROBES = {
    "iq4_nl": Probe(16, 1, 1),
    "mxfp4": Probe(16, 1, 1, start=(128,)),
    "iq3_xxs": Probe(256, 4, 1 / 2),
    "iq3_s": Probe(512, 4, 1, high_byte=66),
    "iq2_xxs": Probe(256, 8, 1 / 8),
    "iq2_xs": Probe(512, 8, 1 / 8),
    "iq2_s": Probe(1024, 8, 1 / 8, high_byte=66),
}


def codebook(kind: Format, probe: Probe) -> str:
    blocks = np.zeros((probe.entries, kind.size), np.uint8)
    blocks[:, : len(probe.start)] = probe.start
    blocks[:, probe.high_byte], blocks[:, len(probe.start)] = divmod(np.arange(probe.entries), 256)
    values = (kind.dequantize(blocks)[:, : probe.width] / probe.unit).astype(int)
    name = "k" + kind.name.title().replace("_", "")
    if probe.width == 1:
        return f"inline constexpr Levels {name}Levels = {{{', '.join(map(str, values.flat))}}};\n"
    levels = np.unique(values)
    shifts = np.array([0, 8, 4, 12, 2, 10, 6, 14])[: probe.width]  # See Grid.
    entries = (np.searchsorted(levels, values) << shifts).sum(1)
    return (
        f"inline constexpr Grid<{probe.entries}> {name}Grid = {{\n"
        f"{{{', '.join(f'0x{entry:04X}' for entry in entries)}}},\n"
        f"{{{', '.join(map(str, levels))}}}}};\n"
    )


def usual_blocks(kind: Format) -> Bytes:
    """Random bytes, where those give values of about 1/16."""
    blocks = np.random.default_rng(0).integers(0, 256, (20_000, kind.size), np.uint8)
    spread = np.sqrt(np.square(kind.dequantize(blocks)).mean(1))
    usual: Bytes = blocks[(spread > 1 / 32) & (spread < 1 / 8)]
    return usual[: 1024 // kind.values]


def extreme_block(kind: Format, sign: int) -> Bytes:
    """Each byte but a scale's goes in turn to where the sum of the values is furthest from 0."""
    block: Bytes = usual_blocks(kind)[0]
    for _ in range(2):
        for at in range(kind.size):
            trials = np.tile(block, (256, 1))
            trials[:, at] = np.arange(256)
            values = kind.dequantize(trials)
            if (np.abs(values) < 100).all():
                block = trials[np.argmax(sign * values.sum(1))]
    return block


def main() -> None:
    ggml = ctypes.CDLL(sys.argv[1])
    listed = (ROOT / "simd/formats/formats.cmake").read_text()
    formats = {
        name: Format(ggml, name, int(values), int(size))
        for name, values, size in re.findall(r"^fusenorm_format\((\w+) (\d+) (\d+)", listed, re.M)
    }
    tables = "\n".join(codebook(formats[name], probe) for name, probe in PROBES.items())
    (ROOT / "simd/formats/codebooks.h").write_text(
        "// The values that the codes of ggml's formats stand for, which ggml's authors chose.\n"
        "// scripts/read_ggml_formats.py writes this file, from what their dequantizer returns.\n\n"
        "#ifndef FUSENORM_SIMD_FORMATS_CODEBOOKS_H_\n#define FUSENORM_SIMD_FORMATS_CODEBOOKS_H_\n\n"
        '#include "simd/formats/coding.h"\n\nnamespace fusenorm::simd {\n\n'
        f"{tables}\n}}  // namespace fusenorm::simd\n\n"
        "#endif  // FUSENORM_SIMD_FORMATS_CODEBOOKS_H_\n"
    )
    for name, kind in formats.items():
        with np.errstate(all="ignore"):
            blocks = np.vstack(
                [extreme_block(kind, 1), extreme_block(kind, -1), usual_blocks(kind)]
            )
        records = np.hstack([blocks, kind.dequantize(blocks).view(np.uint8)])
        records.tofile(ROOT / f"tests/fixtures/formats/{name}.bin")


if __name__ == "__main__":
    main()
