"""The CPUs that are estimated. bench/run makes the builds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cpu:
    name: str
    model: str  # llvm-mca's.
    build: str
    emulator: str
    dot: str  # The instruction that sets the peak, with a place for its sum's register.
    products: int  # Of bytes, in that instruction.
    short_products: int  # Of 16-bit integers, in narrow attention's.
    float_products: int  # In a cycle.

    @property
    def triple(self) -> str:
        return self.emulator.split()[0].removeprefix("qemu-") + "-linux-gnu"


_SMMLA = "smmla v{}.4s, v30.16b, v31.16b"
_WITH_SVE = "qemu-aarch64 -cpu max,sme=off,sve-default-vector-length="
CPUS = (
    Cpu(
        "Alder Lake",
        "alderlake",
        "avx_vnni",
        "qemu-x86_64 -cpu max",
        "{{vex}} vpdpbusd %ymm14, %ymm15, %ymm{}",
        32,
        16,
        16,
    ),
    Cpu(
        "Neoverse N1",
        "neoverse-n1",
        "dotprod",
        "qemu-aarch64 -cpu neoverse-n1",
        "sdot v{}.4s, v30.16b, v31.16b",
        16,
        0,
        8,
    ),
    Cpu("Neoverse V1", "neoverse-v1", "i8mm", _WITH_SVE + "32", _SMMLA, 32, 8, 16),
    Cpu("Neoverse V2", "neoverse-v2", "i8mm", _WITH_SVE + "16", _SMMLA, 32, 8, 16),
)
