"""Contenders take turns, so that drift in the machine's speed reaches them all alike."""

import json
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
# PyTorch allocates every activation. This keeps page faults out of its time.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**31)}


def rotation(contenders: Sequence[T], rounds: Iterable[int]) -> Iterator[tuple[int, T]]:
    """(round, contender). Odd rounds go backwards, so that none always follows the same one."""
    for index in rounds:
        for contender in contenders[:: -1 if index % 2 else 1]:
            yield index, contender


class WorkerError(RuntimeError):
    pass


class Worker:
    """A contender in a process of its own, so that no two share a thread pool. It answers each line
    of its input with a line of JSON. Close it, whatever happens."""

    def __init__(
        self, name: str, command: Iterable[object], environment: Mapping[str, str]
    ) -> None:
        self.name = name
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **environment},
        )

    def ask(self, request: str) -> Any:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # It has ended, which `reply` reports.
            self.process.stdin.write(f"{request}\n".encode())
            self.process.stdin.flush()
        return self.reply(request)

    def reply(self, doing: str) -> Any:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise WorkerError(f"{self.name} ended with status {self.process.wait()} at {doing}")
        return json.loads(line)

    def close(self) -> None:
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()
