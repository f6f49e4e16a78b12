"""A run's timings."""

from dataclasses import dataclass, field
from typing import NamedTuple

from bench.driver.options import PEERS
from bench.driver.programs import Timing

OURS = "fusenorm"
PREPARED = "prepared"
STREAMING_MEMCPY = "memcpy streaming"
_TITLES = {
    "onednn": "oneDNN",
    "aten": "PyTorch",
    "onnxruntime": "ONNX Runtime",
    "loops": "plain loops",
    "unfused": "unfused passes",
}


def title(program: str) -> str:
    return _TITLES.get(program, program)


class Case(NamedTuple):
    """The parts of a name such as fusion/rms_norm.q8_0/f32/256x4096/t1."""

    topic: str
    op: str
    type: str
    shape: str
    threads: int

    @classmethod
    def parse(cls, name: str) -> "Case":
        topic, op, element, shape, threads = name.split("/")
        return cls(topic, op, element, shape, int(threads.removeprefix("t")))

    def __str__(self) -> str:
        return f"{self.topic}/{self.op}/{self.type}/{self.shape}/t{self.threads}"

    @property
    def option(self) -> str:
        return self.op.partition(".")[2]


@dataclass
class Results:
    machine: str
    cache_bytes: int  # Of the last level; 0 if unknown.
    rounds: int
    filter: str = ""
    versions: dict[str, str] = field(default_factory=dict)  # By program, in the tables' order.
    missing: list[str] = field(default_factory=list)  # Peers that were asked for and not had.
    timings: dict[Case, dict[str, Timing]] = field(default_factory=dict)

    @property
    def cpu(self) -> str:
        """With the SIMD target that fusenorm ran on."""
        name = self.machine.partition(" cores of ")[2].removesuffix(" (virtual machine)")
        return f"{name}, {self.versions[OURS].split()[-1]}"

    def cases(self, *topics: str) -> list[Case]:
        return [case for case in self.timings if case.topic in topics]

    def timing(self, case: Case, program: str) -> Timing | None:
        """A timing that counts: there is none for a wrong answer."""
        timing = self.timings.get(case, {}).get(program)
        return timing if timing is not None and timing.right else None

    def failures(self) -> list[str]:
        """Wrong answers from code in this repository. The plain loops may lose a large mean."""
        return [
            f"{program} gave a wrong answer at {case}"
            for case, timings in self.timings.items()
            for program, timing in timings.items()
            if timing.wrong
            and program not in PEERS
            and (program, case.topic) != ("loops", "large_mean")
        ]
