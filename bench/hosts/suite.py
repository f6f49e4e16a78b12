"""`./dev bench --hosts`: runs a program for each host, and tabulates its samples.

For each case a program prints {"case": NAME, "seconds": {VARIANT: [one sample a round]}} on a line.
The first variant is the one without fusenorm.
"""

import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from statistics import median

from bench.driver import PROGRAMS, ROOT
from bench.driver.machine import describe_machine
from bench.driver.markdown import Row, microseconds, publish, ratio, tables
from bench.driver.turns import KEEP_FREED_MEMORY, WorkerError

from . import chart, record

_OWN_PROGRAMS = {
    "llama": [sys.executable, "-m", "bench.hosts.time_llama"],
    "accelerate": [sys.executable, "-m", "bench.hosts.time_accelerate"],
    "product": [sys.executable, "-m", "bench.block", "product"],
    "attention": [sys.executable, "-m", "bench.block", "attention"],
    "estimates": [sys.executable, "-m", "bench.estimates"],
    "ggml": [f"{PROGRAMS}/hosts/time_ggml"],
    # bench/run exports the function.
    "mpi": ["bash", "-c", 'run_ranks 2 "$0"', f"{PROGRAMS}/hosts/time_mpi"],
}
# These share a table.
_NORMS_ALONE = {
    "smollm2": "SmolLM2-135M with `patch`",
    "minilm": "MiniLM-L6 with `patch`",
    "onnxruntime": "MiniLM-L6 in ONNX Runtime",
    "ggml": "30 blocks of Q8_0 in ggml",
    "mpi": "Open MPI",
}


def rows(host: str, output: str) -> Iterator[Row]:
    for case in record.read(output):
        first, *_ = case.samples.values()
        for variant, samples in case.samples.items():
            if variant in (record.ERROR, record.SPILLS):
                continue
            row = {"Host": host, "Case": case.name, "Variant": variant}
            if case.estimator:
                row["Cycles"] = f"{median(samples):,.0f}"
            else:
                row["Microseconds"] = microseconds(median(samples))
            yield row if samples is first else row | {"Gain": ratio(record.gain(first, samples))}


def time_host(host: str, pattern: str) -> str:
    print(f"timing {host}", file=sys.stderr)
    command = _OWN_PROGRAMS.get(host, [sys.executable, "-m", "bench.hosts.time_python", host])
    command = [*command, pattern] if host in record.PAGES else command
    tests = f"{ROOT}/tests/runtime/hosts"  # For ort_minilm and published.
    path = f"{os.environ['PYTHONPATH']}:{tests}/onnxruntime:{tests}/torch"
    environment = (
        os.environ
        | {"PYTHONPATH": path}
        | (KEEP_FREED_MEMORY if host in ("backward", "accelerate") else {})
    )
    done = subprocess.run(command, stdout=subprocess.PIPE, env=environment)
    if done.returncode:
        raise WorkerError(f"{host} ended with status {done.returncode}")
    return done.stdout.decode()


def run(options: Namespace) -> None:
    outputs = {host: time_host(host, options.filter) for host in options.hosts}
    body = [row for host, output in outputs.items() for row in rows(host, output)]
    publish(options.out, f"Timed on {describe_machine()}.", tables(body))
    if options.docs:
        for host, output in outputs.items():
            if host in record.PAGES:
                record.update_docs(host, output, ROOT)
            elif host in _NORMS_ALONE:
                record.update_docs("norms-alone", output, ROOT, f"{_NORMS_ALONE[host]}: ")
        if chart.BARS.keys() & outputs.keys():
            chart.draw(ROOT)
