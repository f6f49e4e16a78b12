"""The instructions that the kernels run in each call of traced.cc, in order, from QEMU's log."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .cpus import Cpu

# Tiles and streams, without what decodes a panel or prepares x; and all of a norm.
_PRODUCTS = r"MultiplyCodes|SingleFile|Multiply(InBytes)?<(true|false)>"
_PRODUCTS += r"|gem[mv]|vec_dot|tinyBLAS|tiled_run_micro"
_NORMS = r"^(\w+ )?fusenorm::(?!bench|simd::Has)"
_NORMS += r"|compute_forward_(\w*norm|mul\b|add)|ggml_vec_|apply_binary_op"
_FUNCTION = re.compile(r"([0-9a-f]+) <(.*)>:")
_INSTRUCTION = re.compile(r" *([0-9a-f]+): ([0-9a-f ]+?) *\t(.*)")
# A target, which would be out of a branch's range here, and a comment.
_NOISE = re.compile(r"\s+(# |//).*|(0x[0-9a-f]+ <.*>)")


@dataclass(frozen=True)
class Call:
    case: str
    variant: str
    products: int
    instructions: list[str]


class Listing:
    def __init__(self, program: Path) -> None:
        self.image = bytearray(program.read_bytes())
        self.functions: dict[str, list[int]] = {}  # The addresses of their instructions.
        self.text: dict[int, str] = {}
        self.sizes: dict[int, int] = {}
        command = ["llvm-objdump-19", "-d", "-C", str(program)]
        for line in subprocess.check_output(command, text=True).splitlines():
            if function := _FUNCTION.fullmatch(line):
                addresses = self.functions.setdefault(f"{function[2]} @{function[1]}", [])
            elif found := _INSTRUCTION.fullmatch(line):
                addresses.append(address := int(found[1], 16))
                self.sizes[address] = len(found[2].replace(" ", "")) // 2
                self.text[address] = _NOISE.sub(lambda each: "0" if each[2] else "", found[3])

    def matching(self, pattern: str) -> list[list[int]]:
        return [each for name, each in self.functions.items() if each and re.search(pattern, name)]

    def hide_vnni(self) -> None:
        """QEMU lacks it. No branch depends on its sums, so it runs no-ops of the same lengths."""
        base = 0x400000  # Where a static program starts.
        for address, text in self.text.items():
            if "vpdp" in text:
                size = self.sizes[address]
                self.image[address - base : address - base + size] = b"\x66" * (size - 1) + b"\x90"
        for first, *_ in self.matching("HasAvxVnni"):
            self.image[first - base : first - base + 3] = b"\xb0\x01\xc3"  # It returns true.


def trace(cpu: Cpu, program: Path, pattern: str) -> Iterator[Call]:
    listing = Listing(program)
    listing.hide_vnni()
    [(mark, *_)] = listing.matching("^Mark ")
    with tempfile.TemporaryDirectory() as folder:
        (patched := Path(folder, "traced")).write_bytes(listing.image)
        patched.chmod(0o700)
        for cases, functions in (("^(?!.*Norm)", _PRODUCTS), ("^(?=.*Norm)", _NORMS)):
            ranges = ",".join(
                f"{each[0]:#x}..{each[-1]:#x}" for each in listing.matching(f"^Mark |{functions}")
            )
            log = ["-singlestep", "-d", "exec,nochain", "-dfilter", ranges]
            command = [*cpu.emulator.split(), *log, str(patched), f"{cases}.*(?:{pattern})"]
            traces: list[list[str]] = [[]]
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            ) as emulator:
                assert emulator.stdout and emulator.stderr
                for line in emulator.stderr:
                    if not line.startswith("Trace"):
                        raise ValueError(f"{cpu.name}: {line}")
                    if (address := int(line.split("/", 2)[1], 16)) == mark:
                        traces.append([])
                    else:
                        traces[-1].append(listing.text[address])
                names = emulator.stdout.read().splitlines()
            if emulator.returncode:
                raise ValueError(f"{cpu.name}: {program} ended with status {emulator.returncode}")
            for name, instructions in zip(names, traces[1:], strict=True):
                case, variant, products = name.split("\t")
                yield Call(case, variant, int(products), instructions)
