"""GGUF files through llama.cpp's own converters, and runs of worker.py on them."""

import json
import os
import runpy
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from huggingface_hub import snapshot_download

SOURCES = Path(os.environ["LLAMA_CPP"])
# Conversions are kept with the llama.cpp that made them. Delete this after changing a checkpoint.
FOLDER = Path(os.environ["LLAMA_PACKAGE"]) / "converted"
PLUGIN = os.environ["FUSENORM_LLAMA_PLUGIN"]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
HERE = Path(__file__).parent
sys.path[:0] = str(SOURCES / "gguf-py"), str(HERE.parents[3])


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


def smollm2(kind):
    def make(path):
        folder = snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.txt", "model.safetensors"])
        convert("convert_hf_to_gguf.py", folder, "--outtype", "bf16", "--outfile", path)

    stored = cached("smollm2", make)
    return stored if kind == "BF16" else quantized(stored, kind)


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def in_one_format(source, kind):
    """Every matrix of the layers, with each weight as important as any other."""
    import gguf

    from bench.hosts import random_gguf

    def quantize(tensor):
        if len(tensor.shape) == 1:
            return tensor.data, tensor.tensor_type
        to = gguf.GGMLQuantizationType[kind if tensor.name.startswith("blk.") else "Q8_0"]
        return random_gguf.quantize(gguf.dequantize(tensor.data, tensor.tensor_type), to), to

    def make(path):
        reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "llama")
        for name, field in reader.fields.items():
            if not name.startswith(("GGUF.", "general.architecture")):
                writer.add_key_value(name, field.contents(), *field.types)
        with ThreadPoolExecutor() as pool:
            for tensor, (data, to) in zip(
                reader.tensors, pool.map(quantize, reader.tensors), strict=True
            ):
                writer.add_tensor(tensor.name, data, raw_dtype=to)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    return cached(f"{source.stem}-{kind}", make)


def worst_error(rows, expected):
    return (np.linalg.norm(rows - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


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
