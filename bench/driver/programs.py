"""A compiled benchmark program, as program.h describes it, and what it answers."""

import re
import signal
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .turns import Worker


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
    def wrong(self) -> bool:
        return not self.right and not self.unsupported


class Program(Worker):
    """Between turns it is stopped, so that its idle threads cannot spin against another's."""

    def __init__(self, name: str, path: Path, threads: Sequence[int], only: str = "", **env: str):
        super().__init__(name, [path, "--serve", f"--threads={','.join(map(str, threads))}"], env)
        hello = self.reply("starting")
        self.version: str = hello["version"]
        self.cache_bytes: int = hello["cache_bytes"]
        self.cases: list[str] = [case for case in hello["cases"] if re.search(only, case)]

    def reply(self, doing: str) -> Any:
        self.process.send_signal(signal.SIGCONT)
        answer = super().reply(doing)
        self.process.send_signal(signal.SIGSTOP)
        return answer

    def take_turn(self, case: str) -> Timing:
        return Timing(**self.ask(case))
