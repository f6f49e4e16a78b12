"""Times the engines in rotation at one case, and makes the report's rows for it."""

import itertools
import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median

import numpy as np

from bench.driver import ROOT
from bench.driver.markdown import Row, ratio
from bench.driver.options import ENGINES
from bench.driver.turns import Worker, rotation
from bench.hosts import record

from . import workers
from .cases import DECODE, Model, Work
from .workers import EIGHT_BITS, FLOAT, FOUR_BITS, Variant

# Of the largest output. The peers may round activations to 16 bits; fusenorm does not.
TOLERANCES = {FLOAT: 0.1, EIGHT_BITS: 0.5, FOUR_BITS: 0.9}


def warm_up(worker: Worker, variant: Variant, model: Model, work: Work) -> Row:
    """Also checks the answer."""
    expected = workers.reference(model, work)
    version = worker.ask(work.request())["version"]
    error = float(np.abs(np.load(workers.OUTPUT) - expected).max() / np.abs(expected).max())
    ours = {FLOAT: 1e-4, EIGHT_BITS: 0.1}
    if not error <= (ours if variant.engine == "fusenorm" else TOLERANCES)[variant.precision]:
        raise ValueError(f"{worker.name} is wrong by {error:.1e} on {model.name}")
    return {"Error": f"{error:.0e}", "Version": version}


def fastest(rates: dict[Variant, list[float]]) -> dict[tuple[str, str], Variant]:
    """By precision and engine."""
    best: dict[tuple[str, str], Variant] = {}
    for variant in rates:
        key = variant.precision, variant.engine
        best[key] = max(best.get(key, variant), variant, key=lambda each: median(rates[each]))
    return best


def ours_against(precision: str) -> tuple[str, str]:
    """fusenorm meets 4-bit peers with its 8 bits."""
    return FLOAT if precision == FLOAT else EIGHT_BITS, "fusenorm"


def comparison_rows(case: str, every: dict[Variant, list[float]]) -> Iterator[Row]:
    best = {key: median(every[variant]) for key, variant in fastest(every).items()}
    for precision in (FLOAT, EIGHT_BITS, FOUR_BITS):
        rates = {engine: rate for (kind, engine), rate in best.items() if kind == precision}
        row = {"Tokens/s": case, "Weights": precision}
        row |= {engine: f"{rate:,.1f}" for engine, rate in rates.items()}
        if ours := best.get(ours_against(precision)):
            if peers := [rate for engine, rate in rates.items() if engine != "fusenorm"]:
                row["Over the fastest"] = ratio(ours / max(peers))
            if precision == EIGHT_BITS:
                row["Over our float"] = ratio(ours / best[FLOAT, "fusenorm"])
        if rates:
            yield row


def samples(case: str, rates: dict[Variant, list[float]]) -> Iterator[str]:
    """As a host's: each peer at its fastest in each precision, and then fusenorm."""
    best = fastest(rates)
    for engine, precision in itertools.product(ENGINES[1:], (FLOAT, EIGHT_BITS, FOUR_BITS)):
        if (ours := best.get(ours_against(precision))) and (peer := best.get((precision, engine))):
            seconds = {each.name: [1 / rate for rate in rates[each]] for each in (peer, ours)}
            yield json.dumps({"case": f"{case}, {engine} {precision}", "seconds": seconds})


def speed_rows(model: Model, work: Work, options: Namespace) -> Iterator[Row]:
    case = f"{model.name}/{work.name}"
    with ExitStack() as stack:
        variants = {
            stack.enter_context(workers.start(variant, model, options.threads)): variant
            for engine in options.engines
            for variant in workers.variants(engine, model, work)
        }
        reader = work == DECODE and stack.enter_context(workers.start_bandwidth(options.threads))
        checks = {worker: warm_up(worker, each, model, work) for worker, each in variants.items()}
        rates: dict[Worker, list[float]] = {worker: [] for worker in (reader, *variants) if worker}
        for _, worker in rotation(list(rates), range(options.rounds)):
            answer = worker.ask(work.request())
            rates[worker].append(answer.get("bytes_per_second") or work.tokens / answer["seconds"])
        ours = [worker for worker, variant in variants.items() if variant.engine == "fusenorm"]
        for worker in ours:
            worker.ask(work.request(profile=True))  # A new session, whose pages are not resident.
            share = worker.ask(work.request(profile=True))["norm_share"]
            checks[worker]["Norms' share"] = f"{share:.2%}"

    by_variant = {variant: rates[worker] for worker, variant in variants.items()}
    if options.docs:
        record.update_docs("models", "\n".join(samples(case, by_variant)), ROOT)
    yield from comparison_rows(case, by_variant)
    for worker in ours if reader else ():
        assert reader
        size = model.weight_bytes(variants[worker].weights)
        limit = median(rates[reader]) / size
        yield {
            "Share of the limit": case,
            "Weights": variants[worker].weights,
            "Read GB/s": f"{median(rates[reader]) / 1e9:.1f}",
            "Weights MB": f"{size / 1e6:.1f}",
            "Limit, tokens/s": f"{limit:.1f}",
            "fusenorm": f"{median(rates[worker]) / limit:.0%}",
        }
    for worker, check in checks.items():
        each = rates[worker]
        rate = f"{median(each):,.1f} ({min(each):,.1f} to {max(each):,.1f})"
        yield {"Every run": case, "Engine": worker.name, "Tokens/s (range)": rate} | check
