"""`./dev bench --models`: the speed and the peak memory of each model."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from bench.driver.machine import describe_machine
from bench.driver.markdown import Row, publish, tables
from bench.driver.options import chosen_cases

from . import workers
from .cases import MODELS, Model
from .speed import speed_rows


def memory_rows(model: Model, threads: int) -> Iterator[Row]:
    """Each length of prompt has a new process."""
    for variant in workers.variants("fusenorm", model, model.works[0]):
        peaks: dict[int, int] = {}
        for work in model.memory_works:
            with workers.start(variant, model, threads) as worker:
                answer = worker.ask(work.request())
                status = Path(f"/proc/{worker.process.pid}/status").read_text()
            peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
            weights = model.weight_bytes(variant.weights)
            sizes = {"Weights MB": weights, "KV cache": answer["cache"], "Arena": answer["arena"]}
            row = {"Memory": model.name, "Weights": variant.weights, "Tokens": str(work.tokens)}
            row |= {name: f"{size / 1e6:.1f}" for name, size in (sizes | {"Peak": peak}).items()}
            row["Added by loading / weights"] = f"{answer['loaded'] / weights:.3f}x"
            if last := max(peaks, default=0):
                added = (peak - peaks[last]) / (work.tokens - last)
                row["kB per added token"] = f"{added / 1e3:.1f}"
            peaks[work.tokens] = peak
            yield row


def run(options: Namespace) -> None:
    # Generators, so nothing runs until a case is chosen.
    cases = {f"{m.name}/{w.name}": speed_rows(m, w, options) for m in MODELS for w in m.works}
    if "fusenorm" in options.engines:
        cases |= {f"{m.name}/memory": memory_rows(m, options.threads) for m in MODELS}
    workers.write_ids()
    rows: list[Row] = []
    for name in chosen_cases(cases, options):
        print(f"measuring {name}", file=sys.stderr)
        rows += cases[name]
    publish(
        options.out, f"Timed on {describe_machine()}. Threads: {options.threads}.", tables(rows)
    )
