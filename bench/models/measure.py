"""Takes the measurements: speed with the engines in turn, and memory in fresh processes."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from .cases import DECODE, Model, Work
from .workers import Launcher, Worker, variants


@dataclass
class Speed:
    engine: str
    variant: str
    version: str
    error: float  # From transformers in float32, over its largest output.
    rounds: list[float] = field(default_factory=list)  # Tokens a second.

    @property
    def rate(self) -> float:
        return median(self.rounds)


@dataclass
class Race:
    model: Model
    work: Work
    speeds: list[Speed] = field(default_factory=list)
    bandwidths: list[float] = field(default_factory=list)  # Bytes a second, one a round.
    norm_share: float | None = None


@dataclass
class Memory:
    model: Model
    work: Work
    peak: int
    cache: int
    arena: int


def warm_up(launcher: Launcher, worker: Worker, race: Race) -> Speed:
    """Also checks the answer. The peers may round activations to 16 bits; fusenorm does not."""
    expected = launcher.reference(race.model, race.work)
    version = worker.run(race.work)["version"]
    error = float(np.abs(launcher.last_output() - expected).max() / np.abs(expected).max())
    engine, variant = worker.label.split()
    if not error <= (1e-4 if engine == "fusenorm" else 0.1):
        raise SystemExit(f"{worker.label} is wrong by {error:.1e} on {race.model.name}")
    return Speed(engine, variant, version, error)


def run_race(launcher: Launcher, model: Model, work: Work, engines: list[str], rounds: int) -> Race:
    print(f"timing {model.name}/{work.name}", file=sys.stderr)
    race = Race(model, work)
    with ExitStack() as stack:
        workers = [
            stack.enter_context(launcher.start(engine, variant, model))
            for engine in engines
            for variant in variants(engine, model, work)
        ]
        bandwidth = stack.enter_context(launcher.start_bandwidth()) if work == DECODE else None
        race.speeds = [warm_up(launcher, worker, race) for worker in workers]
        for _ in range(rounds):
            if bandwidth:
                race.bandwidths.append(bandwidth.run(work)["bytes_per_second"])
            for worker, speed in zip(workers, race.speeds, strict=True):
                speed.rounds.append(work.tokens / worker.run(work)["seconds"])
        if "fusenorm" in engines:
            ours = workers[[speed.engine for speed in race.speeds].index("fusenorm")]
            ours.run(work, profile=True)  # A new session, whose pages are not yet resident.
            race.norm_share = ours.run(work, profile=True)["norm_share"]
    return race


def measure_memory(launcher: Launcher, model: Model, work: Work) -> Memory:
    print(f"measuring {model.name}/memory at {work.tokens} tokens", file=sys.stderr)
    with launcher.start("fusenorm", model.dtype, model) as worker:
        answer = worker.run(work)
        return Memory(model, work, worker.peak_bytes(), answer["cache"], answer["arena"])
