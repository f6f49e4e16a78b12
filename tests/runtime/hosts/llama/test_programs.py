"""The plug-in in llama.cpp's own programs, and on SmolLM2 with real text."""

import contextlib
import copy
import functools
import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
import transformers
from llama_files import (
    PLUGIN,
    SMOLLM2,
    cached,
    convert,
    free_port,
    in_one_format,
    run_jobs,
    smollm2,
)

BIN = os.environ["LLAMA_BIN"]
PLUGGED = os.environ | {"GGML_BACKEND_PATH": PLUGIN, "FUSENORM_LLAMA_VERBOSE": "1"}


def wide_smollm2(kind):
    """With zeros that make each width a multiple of 256, and every matrix in one format."""

    def pad(path):
        narrow = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2)
        config = copy.deepcopy(narrow.config)
        config.update({"hidden_size": 768, "num_attention_heads": 12, "num_key_value_heads": 4})
        config.rms_norm_eps *= 576 / 768
        wide = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        for to, values in zip(wide.parameters(), narrow.parameters(), strict=True):
            gain = (576 / 768) ** 0.5 if values.ndim == 1 else 1  # Norms see the zeros.
            to.data.zero_()[tuple(map(slice, values.shape))] = gain * values.data.float()
        with tempfile.TemporaryDirectory() as folder:
            wide.save_pretrained(folder)
            transformers.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(folder)
            convert("convert_hf_to_gguf.py", folder, "--outtype", "bf16", "--outfile", path)

    stored = cached("smollm2-wide", pad)
    return stored if kind == "BF16" else in_one_format(stored, kind)


@functools.cache
def log_probabilities_of_bf16():
    return log_probabilities(smollm2("BF16"))


def log_probabilities(model, plugin=None):
    text = " ".join(topics["execmodel"].split())  # Prose from Python's own manual.
    ids = transformers.AutoTokenizer.from_pretrained(SMOLLM2)(text).input_ids[:600]
    run = run_jobs({"text": {"model": model, "task": "text", "ids": ids}}, plugin)
    return torch.tensor(np.concatenate(list(run.rows.values()))).log_softmax(-1)


FORMATS = "Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 IQ4_NL MXFP4 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_XS IQ3_XXS IQ3_S"
FORMATS += " IQ2_XXS IQ2_XS IQ2_S TQ1_0 TQ2_0"


@pytest.mark.parametrize("kind", [*FORMATS.split(), "Q4_K_M"])
def test_divergence_from_bf16_is_within_1_2_of_stocks(kind):
    model = smollm2(kind) if kind == "Q4_K_M" else wide_smollm2(kind)
    exact = log_probabilities_of_bf16()
    stock, ours = (
        float((exact.exp() * (exact - log_probabilities(model, plugin))).sum(-1).mean())
        for plugin in (None, PLUGIN)
    )
    print(f"\n{kind}: mean KL divergence {ours:.5f}, and stock's {stock:.5f}")
    assert ours != stock
    assert ours <= 1.2 * stock


def long_log_probabilities(kind, plugin=None, **settings):
    text = " ".join(" ".join(topics[name] for name in ("execmodel", "objects", "types")).split())
    ids = transformers.AutoTokenizer.from_pretrained(SMOLLM2)(text).input_ids[:4000]
    assert len(ids) == 4000
    job = {"model": smollm2(kind), "task": "long_text", "ids": ids} | settings
    rows = run_jobs({"text": job}, plugin).rows
    return torch.tensor(np.concatenate(list(rows.values()))).log_softmax(-1)


@pytest.fixture(scope="module")
def long_reference():
    return long_log_probabilities("BF16", type_k=0, type_v=0, flash_attn_type=0)  # In float32.


@pytest.mark.parametrize(("kind", "cache"), [("Q8_0", 1), ("Q8_0", 8), ("BF16", 1)])  # f16, Q8_0.
def test_divergence_over_4000_tokens_is_within_1_1_of_stocks(kind, cache, long_reference):
    found = (long_log_probabilities(kind, p, type_k=cache, type_v=cache) for p in (None, PLUGIN))
    stock, ours = (
        float((long_reference.exp() * (long_reference - f)).sum(-1).mean()) for f in found
    )
    print(f"\n{kind}, cache {cache}: mean KL divergence {ours:.6f}, and stock's {stock:.6f}")
    assert ours != stock
    assert ours <= 1.1 * stock


def watch_bench(environment, kind, *options):
    """Runs llama-bench, and returns each reading of its threads' status files."""
    command = [f"{BIN}/llama-bench", "-m", smollm2(kind), "-t", "2", "-r", "1", *options]
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    deadline, readings = time.monotonic() + 120, []
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            threads = Path(f"/proc/{process.pid}/task").glob("*/status")
            readings.append("".join(map(Path.read_text, threads)))
        time.sleep(0.01)
    assert process.wait(1) == 0
    return readings


def most_bytes(field, readings):
    return 1024 * max(map(int, re.findall(rf"{field}:\s*(\d+)", "".join(readings))))


@pytest.mark.parametrize("loading", ["mmap", "mmap+mlock", "none"])
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_memory_is_within_1_1_of_stocks_without_repacking(kind, loading):
    """What is not private is the read-only mapped file, which processes share."""
    stock = watch_bench(os.environ, kind, "--load-mode", loading, "--repack", "0")
    ours = watch_bench(PLUGGED, kind, "--load-mode", loading)
    for field in ("RssAnon", "VmHWM"):
        sizes = most_bytes(field, ours), most_bytes(field, stock)
        print(f"\n{kind}, {loading}, {field}: {sizes[0] >> 20} MiB, and stock's {sizes[1] >> 20}")
        assert sizes[0] <= 1.1 * sizes[1]
    assert (most_bytes("RssFile", ours) > smollm2(kind).stat().st_size) == (loading != "none")


def test_it_runs_on_the_hosts_threads_where_the_host_put_them():
    cpu = min(os.sched_getaffinity(0))
    options = ["-t", "2", "--cpu-mask", hex(1 << cpu), "--poll", "0", "-p", "64", "-n", "0"]
    readings = watch_bench(PLUGGED | {"OMP_WAIT_POLICY": "passive"}, "Q8_0", *options)
    assert [str(cpu)] * 2 in [re.findall(r"Cpus_allowed_list:\s*(\S+)", r) for r in readings]


def test_it_runs_on_more_threads_than_ggml_has_a_constant_for():
    assert watch_bench(PLUGGED, "Q8_0", "-t", "600", "-p", "0", "-n", "1", "--no-warmup")


@contextlib.contextmanager
def server(environment, log, *options, folder=BIN):
    port = free_port()
    command = [f"{folder}/llama-server", "-m", smollm2("Q8_0"), "-t", "2", "--port", str(port)]
    process = subprocess.Popen([*command, *options], env=environment, stdout=log, stderr=log)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def complete(prompt):
        body = json.dumps({"prompt": prompt, "n_predict": 4, "temperature": 0}).encode()
        with opener.open(f"http://127.0.0.1:{port}/completion", body, timeout=60) as answer:
            return json.load(answer)["content"]

    try:
        for _ in range(300):
            with contextlib.suppress(OSError):
                complete("A")
                break
            time.sleep(0.1)
        yield complete
    finally:
        process.kill()
        process.wait()


LOADED = os.environ["LLAMA_LOADED_BIN"]
PRELOADED = os.environ | {"LD_PRELOAD": PLUGIN, "FUSENORM_LLAMA_VERBOSE": "1"}


def test_a_program_without_ggml_starts_with_it_preloaded():
    assert subprocess.run(["sh", "-c", "echo"], env=PRELOADED, capture_output=True).stdout == b"\n"


@pytest.mark.parametrize(
    ("environment", "options", "folder"),
    [
        (PRELOADED, [], BIN),
        (PRELOADED | PLUGGED, ["--override-tensor", "^$=CPU"], BIN),
        (PLUGGED | {"LD_LIBRARY_PATH": LOADED}, [], LOADED),
    ],
    ids=["preloaded", "both ways", "a loaded CPU backend"],
)
def test_the_server_answers_several_clients_as_stock_does(environment, options, folder, tmp_path):
    prompts = [
        "1, 2, 3, 4, 5,",
        "Monday, Tuesday, Wednesday,",
        "a b c d e f g",
        "red blue " * 150 + "red",
    ]
    answers = []
    with (tmp_path / "log").open("w") as log:
        for started in (server(os.environ, log), server(environment, log, *options, folder=folder)):
            with started as complete, ThreadPoolExecutor(4) as clients:
                answers.append(list(clients.map(complete, prompts)))
    assert answers[0][1].startswith(" Thursday")
    assert answers[1] == answers[0]
    said = (tmp_path / "log").read_text()
    assert said.count("is at work in the CPU backend") == 1
    assert "fusenorm: took FLASH_ATTN_EXT" in said


OPS = "ADD,NORM,RMS_NORM,NORM_MUL_ADD,RMS_NORM_MUL_ADD,ADD_RMS_NORM"
OPS += ",RMS_NORM_MUL_ROPE,ROPE,FLASH_ATTN_EXT"

CACHES = ["f16", "bf16", "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl"]
PRODUCTS = [f"MUL_MAT({kind})".lower() for kind in f"F32 F16 BF16 {FORMATS}".split()]


@pytest.mark.parametrize(
    ("ops", "taken"),
    [
        (OPS, ["RMS_NORM", "NORM", *(f"FLASH_ATTN_EXT({kind})" for kind in CACHES)]),
        ("MUL_MAT,MUL_MAT_VEC_FUSION", PRODUCTS),
        (
            "MUL_MAT_ID,MUL_MAT_ID_FUSION,GATED_DELTA_NET,SSM_CONV,TOPK_MOE",
            ["MUL_MAT_ID(q4_K)", "MUL_MAT_ID(mxfp4)", "GATED_DELTA_NET"],
        ),
    ],
    ids=["norms and attention", "products", "mixtures"],
)
def test_backend_ops(ops, taken):
    command = [f"{BIN}/test-backend-ops", "-b", "CPU", "-o", ops]
    done = subprocess.run(command, env=PLUGGED, capture_output=True, text=True)
    assert done.returncode == 0, [line for line in done.stdout.splitlines() if "FAIL" in line][:20]
    passed, total = re.findall(r"(\d+)/(\d+) tests passed", done.stdout)[0]
    print(f"\ntest-backend-ops: {passed} of {total}")
    assert int(passed) == int(total) > 100
    for op in taken:
        assert f"fusenorm: took {op}".lower() in done.stderr.lower()
