"""A run's timings, their JSON form, and the statistic that stands for each."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

OURS = "fusenorm"
STREAMING_MEMCPY = "memcpy streaming"
LIBRARIES = ("onednn", "aten", "onnxruntime", "ggml")
_TITLES = {
    "onednn": "oneDNN",
    "aten": "PyTorch",
    "onnxruntime": "ONNX Runtime",
    "loops": "plain loops",
    "unfused": "unfused steps",
}


def title(program: str) -> str:
    return _TITLES.get(program, program)


class Case(NamedTuple):
    """The parts of a name such as fusion/rms_norm.q8_0/f32/256x4096/t1."""

    suite: str
    op: str
    type: str
    shape: str
    threads: int

    @classmethod
    def parse(cls, name: str) -> "Case":
        suite, op, element, shape, threads = name.split("/")
        return cls(suite, op, element, shape, int(threads.removeprefix("t")))

    def __str__(self) -> str:
        return f"{self.suite}/{self.op}/{self.type}/{self.shape}/t{self.threads}"

    @property
    def option(self) -> str:
        return self.op.partition(".")[2]


@dataclass
class Timing:
    """One program at one case. Either `unsupported` says why not, or there are samples."""

    way: str = ""
    right: bool = False
    error: float | None = None  # None if it was not finite.
    bytes: int = 0
    seconds: list[float] = field(default_factory=list)  # Per call.
    page_faults: int = 0
    unsupported: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def quartiles(self) -> tuple[float, float]:
        ordered = sorted(self.seconds)
        quarter = len(ordered) // 4
        return ordered[quarter], ordered[-1 - quarter]

    @property
    def wrong(self) -> bool:
        return not self.right and not self.unsupported


@dataclass
class Results:
    machine: str
    cache_bytes: int  # Of the last level; 0 if unknown.
    rounds: int
    filter: str = ""
    versions: dict[str, str] = field(default_factory=dict)  # By program, in the tables' order.
    missing: list[str] = field(default_factory=list)  # Peers that were asked for and not had.
    timings: dict[Case, dict[str, Timing]] = field(default_factory=dict)

    def cases(self, *suites: str) -> list[Case]:
        return [case for case in self.timings if case.suite in suites]

    def timing(self, case: Case, program: str) -> Timing | None:
        """A timing that counts: there is none for a wrong answer."""
        timing = self.timings.get(case, {}).get(program)
        return timing if timing is not None and timing.right else None

    def fastest(self, case: Case, programs: Iterable[str]) -> tuple[str, float] | None:
        """Which of `programs` was fastest, and how many times as long as fusenorm it took."""
        ours = self.timing(case, OURS)
        times = [(t.median, name) for name in programs if (t := self.timing(case, name))]
        if ours is None or not times:
            return None
        seconds, name = min(times)
        return name, seconds / ours.median

    def save(self, path: Path) -> None:
        timings = {
            str(case): {program: asdict(timing) for program, timing in by_program.items()}
            for case, by_program in self.timings.items()
        }
        path.write_text(json.dumps(vars(self) | {"timings": timings}) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        try:
            fields = json.loads(path.read_text())
            fields["timings"] = {
                Case.parse(name): {program: Timing(**t) for program, t in by_program.items()}
                for name, by_program in fields["timings"].items()
            }
            return cls(**fields)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a run's results.json: {error!r}") from error
