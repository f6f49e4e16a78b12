"""Times the engines in rotation at one case, and makes the report's rows for it."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median

import numpy as np

from bench.driver.markdown import Row, ratio
from bench.driver.turns import Worker, rotation

from . import workers
from .cases import DECODE, Model, Work


def warm_up(worker: Worker, model: Model, work: Work) -> Row:
    """Also checks the answer. The peers may round activations to 16 bits; fusenorm does not."""
    expected = workers.reference(model, work)
    version = worker.ask(work.request())["version"]
    error = float(np.abs(np.load(workers.OUTPUT) - expected).max() / np.abs(expected).max())
    if not error <= (1e-4 if worker.name.startswith("fusenorm") else 0.1):
        raise ValueError(f"{worker.name} is wrong by {error:.1e} on {model.name}")
    return {"Error": f"{error:.0e}", "Version": version}


def speed_rows(model: Model, work: Work, options: Namespace) -> Iterator[Row]:
    case = f"{model.name}/{work.name}"
    with ExitStack() as stack:
        engines = {
            stack.enter_context(workers.start(engine, variant, model, options.threads)): engine
            for engine in options.engines
            for variant in workers.variants(engine, model, work)
        }
        reader = work == DECODE and stack.enter_context(workers.start_bandwidth(options.threads))
        checks = {worker: warm_up(worker, model, work) for worker in engines}
        rates: dict[Worker, list[float]] = {worker: [] for worker in (reader, *engines) if worker}
        for _, worker in rotation(list(rates), range(options.rounds)):
            answer = worker.ask(work.request())
            rates[worker].append(answer.get("bytes_per_second") or work.tokens / answer["seconds"])
        share = {}
        for worker in (worker for worker in engines if engines[worker] == "fusenorm"):
            worker.ask(work.request(profile=True))  # A new session, whose pages are not resident.
            share["Norms' share"] = f"{worker.ask(work.request(profile=True))['norm_share']:.2%}"

    best: dict[str, float] = {}
    for worker, engine in engines.items():
        best[engine] = max(best.get(engine, 0), median(rates[worker]))
    row = {"Tokens/s": case} | {engine: f"{rate:,.1f}" for engine, rate in best.items()}
    if ours := best.get("fusenorm"):
        row |= {f"Over {peer}": ratio(ours / best[peer]) for peer in best if peer != "fusenorm"}
    yield row | share
    if reader:
        limit = median(rates[reader]) / model.weight_bytes
        yield {
            "Share of the limit": case,
            "Read GB/s": f"{median(rates[reader]) / 1e9:.1f}",
            "Weights MB": f"{model.weight_bytes / 1e6:.1f}",
            "Limit, tokens/s": f"{limit:.1f}",
        } | {engine: f"{rate / limit:.0%}" for engine, rate in best.items()}
    for worker, check in checks.items():
        each = rates[worker]
        rate = f"{median(each):,.1f} ({min(each):,.1f} to {max(each):,.1f})"
        yield {"Every run": case, "Engine": worker.name, "Tokens/s (range)": rate} | check
