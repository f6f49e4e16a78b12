"""GGUF files through llama.cpp's own converters, and runs of worker.py on them."""

import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

SOURCES = Path(os.environ["LLAMA_CPP"])
# Conversions are kept with the llama.cpp that made them. Delete this after changing a checkpoint.
FOLDER = Path(os.environ["LLAMA_PACKAGE"]) / "converted"
PLUGIN = os.environ["FUSENORM_LLAMA_PLUGIN"]
HERE = Path(__file__).parent


def convert(script, *arguments):
    """In this process, since each would take seconds to import torch."""
    paths = [str(SOURCES), str(SOURCES / "gguf-py"), *sys.path]
    with mock.patch.multiple(sys, argv=[script, *map(str, arguments)], path=paths):
        runpy.run_path(str(SOURCES / script), run_name="__main__")


def cached(name, make):
    path = FOLDER / f"{name}.gguf"
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        make(FOLDER / "partial.gguf")
        (FOLDER / "partial.gguf").rename(path)
    return path


def quantized(source, kind):
    code = """if True:
        import sys, worker
        options = worker.api.llama_model_quantize_default_params()
        options.ftype = getattr(worker.api, "LLAMA_FTYPE_MOSTLY_" + sys.argv[3])
        sys.exit(worker.api.llama_model_quantize(*map(str.encode, sys.argv[1:3]), options))"""

    def make(path):
        subprocess.run([sys.executable, "-c", code, source, path, kind], cwd=HERE, check=True)

    return cached(f"{source.stem}-{kind}", make)


class Run(NamedTuple):
    rows: dict  # By "job/part".
    logs: dict  # By job, and "" for what came before the first.


def run_jobs(jobs, plugin=None, **environment):
    if plugin:
        environment = {"GGML_BACKEND_PATH": plugin, "FUSENORM_LLAMA_VERBOSE": "1"} | environment
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "jobs.json"), Path(folder, "results.npz")
        given.write_text(json.dumps(jobs, default=str))
        command = [sys.executable, HERE / "worker.py", given, results]
        done = subprocess.run(
            command,
            env=os.environ | environment,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        assert done.returncode == 0, done.stderr[-3000:]
        logs = dict(part.split("\n", 1) for part in f"\n{done.stderr}".split("\njob: "))
        return Run(dict(np.load(results)), logs)
