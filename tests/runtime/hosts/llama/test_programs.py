"""The plug-in in llama.cpp's own programs, and on SmolLM2 with real text."""

import contextlib
import json
import os
import re
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from llama_files import PLUGIN, cached, convert, quantized, run_jobs

BIN = os.environ["LLAMA_BIN"]
PLUGGED = os.environ | {"GGML_BACKEND_PATH": PLUGIN, "FUSENORM_LLAMA_VERBOSE": "1"}
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def smollm2(kind):
    def make(path):
        folder = snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.txt", "model.safetensors"])
        convert("convert_hf_to_gguf.py", folder, "--outtype", "bf16", "--outfile", path)

    stored = cached("smollm2", make)
    return stored if kind == "BF16" else quantized(stored, kind)


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_divergence_from_bf16_is_within_1_2_of_stocks(kind):
    text = " ".join(topics["execmodel"].split())  # Prose from Python's own manual.
    ids = transformers.AutoTokenizer.from_pretrained(SMOLLM2)(text).input_ids[:1000]

    def log_probabilities(kind, plugin=None):
        run = run_jobs({"text": {"model": smollm2(kind), "task": "text", "ids": ids}}, plugin)
        return torch.tensor(np.concatenate(list(run.rows.values()))).log_softmax(-1)

    exact = log_probabilities("BF16")
    stock, ours = (
        float((exact.exp() * (exact - log_probabilities(kind, plugin))).sum(-1).mean())
        for plugin in (None, PLUGIN)
    )
    print(f"\n{kind}: mean KL divergence {ours:.5f}, and stock's {stock:.5f}")
    assert ours != stock
    assert ours <= 1.2 * stock


def peak_bytes(command, environment):
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    deadline, peak = time.monotonic() + 120, 0
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{process.pid}/status") as file:
            peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", file.read())[0])
        time.sleep(0.01)
    assert process.wait(1) == 0
    return peak


@pytest.mark.parametrize("loading", ["mmap", "none"])
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
def test_peak_memory_is_within_1_1_of_stocks(kind, loading):
    command = [
        f"{BIN}/llama-bench",
        "-m",
        smollm2(kind),
        "-t",
        "2",
        "-r",
        "1",
        "--load-mode",
        loading,
    ]
    stock, ours = (peak_bytes(command, environment) for environment in (os.environ, PLUGGED))
    print(f"\n{kind}, {loading}: peak {ours / 1e6:.0f} MB, and stock's {stock / 1e6:.0f} MB")
    assert smollm2(kind).stat().st_size < ours <= 1.1 * stock


@contextlib.contextmanager
def server(environment, log, *options, folder=BIN):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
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
        (PLUGGED, ["--device", "fusenorm"], BIN),
    ],
    ids=["preloaded", "both ways", "a loaded CPU backend", "mistaken for a GPU"],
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
    taken = "RMS_NORM" if "--device" in options else "FLASH_ATTN_EXT"
    assert f"fusenorm: took {taken}" in (tmp_path / "log").read_text()


OPS = "ADD,NORM,RMS_NORM,NORM_MUL_ADD,RMS_NORM_MUL_ADD,ADD_RMS_NORM"
OPS += ",RMS_NORM_MUL_ROPE,ROPE,FLASH_ATTN_EXT"
PRODUCTS = "MUL_MAT,MUL_MAT_VEC_FUSION,GET_ROWS"


@pytest.mark.parametrize(
    ("plugin", "options", "taken"),
    [
        (PLUGIN, ["-o", OPS], ["RMS_NORM", "NORM", "FLASH_ATTN_EXT(f16)", "FLASH_ATTN_EXT(bf16)"]),
        (
            f"{os.environ['FUSENORM_LLAMA_TESTS']}/libllama_own_buffers.so",
            ["-o", PRODUCTS, "-p", "=q(8_0|[45]_0|[456]_K)"],
            [
                f"{op}({kind})"
                for op in ("MUL_MAT", "GET_ROWS")
                for kind in ("q8_0", "q4_0", "q4_K", "q6_K")
            ],
        ),
    ],
    ids=["norms and attention", "products"],
)
def test_backend_ops(plugin, options, taken):
    command = [f"{BIN}/test-backend-ops", "-b", "fusenorm", *options]
    done = subprocess.run(
        command, env=PLUGGED | {"GGML_BACKEND_PATH": plugin}, capture_output=True, text=True
    )
    assert done.returncode == 0, [line for line in done.stdout.splitlines() if "FAIL" in line][:20]
    passed, total = re.findall(r"(\d+)/(\d+) tests passed", done.stdout)[0]
    print(f"\ntest-backend-ops: {passed} of {total}")
    assert int(passed) == int(total) > 100
    for op in taken:
        assert f"fusenorm: took {op}" in done.stderr
