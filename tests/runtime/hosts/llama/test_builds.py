"""The one plug-in that the wheel has, in builds of llama.cpp that it was not written beside."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import fusenorm.llama
import pytest
from llama_files import cached, free_port, run_jobs, smollm2, worst_error

from bench.hosts import architectures, random_gguf

PLUGIN = str(fusenorm.llama.plugin_path())
EXEC = [sys.executable, "-m", "fusenorm", "exec"]
PREBUILT = {
    Path(folder).parent.name.split("-")[1]: folder
    for folder in os.environ["LLAMA_PREBUILT"].split(":")
}
BIN, LOADED, PACKAGE, CACHE = (
    os.environ[name]
    for name in ("LLAMA_BIN", "LLAMA_LOADED_BIN", "LLAMA_PACKAGE", "FUSENORM_CACHE")
)
VERBOSE = os.environ | {"FUSENORM_LLAMA_VERBOSE": "1"}


def run(command, environment=VERBOSE, **options):
    done = subprocess.run(
        list(map(str, command)),
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
        **options,
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-2000:]
    return done.stdout + done.stderr


def small_model(architecture):
    sizes = architectures.Sizes(
        4, 49152, 128, 4, 2, 64, 128, 0 if architecture == "llama" else 4, 4, 0.1
    )
    made = getattr(architectures, architecture)(sizes)
    made.tensors["token_embd.weight"] = random_gguf.Tensor((sizes.vocabulary, sizes.width), 0.3)
    return cached(
        f"small-{architecture}",
        lambda path: random_gguf.write(path, made, lambda _: "F16", smollm2("Q8_0")),
    )


@pytest.mark.parametrize(
    ("build", "architecture", "flash", "chain"),
    [(build, "llama", "off", "MUL_MAT(f16) + SOFT_MAX") for build in PREBUILT]
    + [(build, "gpt_oss", "on", "FLASH_ATTN_EXT") for build in PREBUILT]
    + [("9222", "qwen35moe", "on", "GATED_DELTA_NET"), ("8224", "qwen35moe", "on", "SSM_CONV")],
)
def test_a_prebuilt_llama_cpp_keeps_its_perplexity(build, architecture, flash, chain, tmp_path):
    (tmp_path / "text").write_text(topics["execmodel"])
    command = [
        f"{PREBUILT[build]}/llama-perplexity",
        "-m",
        small_model(architecture),
        "-f",
        tmp_path / "text",
        "-fa",
        flash,
    ]
    # Two sequences, in pieces that BLAS would take and then of a few tokens.
    command += ["-t", 2, "-c", 35, "--chunks", 2, "-b", 70, "-ub", 32]
    logs = run(command), run(EXEC + command)
    stock, ours = (float(re.search(r"Final estimate: PPL = ([\d.]+)", log)[1]) for log in logs)
    assert ours == pytest.approx(stock, rel=0.005)
    assert ours != stock
    (line,) = re.findall(r"fusenorm \S+ is at work.*", logs[1])
    assert line.endswith("built without AVX2")
    assert re.search(f"fusenorm: took .*{re.escape(chain)}", logs[1])


@pytest.mark.parametrize("build", PREBUILT)
def test_ggmls_own_variable_works_and_blas_gets_no_product(build):
    command = [
        f"{PREBUILT[build]}/llama-bench",
        "-m",
        smollm2("Q8_0"),
        "-p",
        64,
        "-n",
        0,
        "-r",
        1,
        "-v",
    ]
    log = run(command, os.environ | {"GGML_BACKEND_PATH": PLUGIN})
    assert "BLAS,fusenorm" in log
    assert set(re.findall(r"graph splits = (\d+)", log)) == {"1"}


@pytest.mark.parametrize(
    ("python", "variables", "version"),
    [
        (
            sys.executable,
            {"LLAMA_CPP_LIB_PATH": BIN, "PYTHONPATH": f"{PACKAGE}:{os.environ['PYTHONPATH']}"},
            "0.3.38",
        ),
        (f"{CACHE}/llama-cpp-python/bin/python", {}, "0.3.16"),
    ],
)
def test_llama_cpp_python_loads_it(python, variables, version):
    code = """if True:
        import sys, fusenorm, llama_cpp
        assert fusenorm.llama.load() and fusenorm.llama.load()
        model = llama_cpp.Llama(sys.argv[1], verbose=False)
        answer = model("Monday, Tuesday, Wednesday,", max_tokens=3, temperature=0)
        print(llama_cpp.__version__, answer)"""
    log = run([python, "-c", code, smollm2("Q8_0")], VERBOSE | variables)
    assert log.startswith(version)
    assert " Thursday, Friday" in log
    assert "fusenorm: took MUL_MAT(q8_0) + MUL_MAT(q8_0) + SWIGLU" in log
    assert "RuntimeWarning: fusenorm: the plug-in stays out: it needs AVX2" in run(
        [python, "-c", "import fusenorm; assert not fusenorm.llama.load()"],
        VERBOSE | variables | {"FUSENORM_TARGET": "baseline"},
    )


def test_ollama_has_no_shared_ggml():
    log = run([*EXEC, f"{CACHE}/ollama/bin/ollama", "--help"])
    assert "the plug-in stays out: ollama has ggml linked in" in log


def test_a_ggml_with_other_numbers_and_longer_structs_keeps_only_the_op_that_differs(tmp_path):
    for cpu in sorted(os.sched_getaffinity(0))[:2]:
        (tmp_path / f"node/node{len(list(tmp_path.glob('node/*')))}/cpu{cpu}").mkdir(parents=True)
    program = f"{os.environ['FUSENORM_LLAMA_TESTS']}/llama_graph_test"
    environment = os.environ | {"LD_LIBRARY_PATH": f"{PACKAGE}/altered-usable/lib"}
    log = run([program, "--gtest_filter=*Random*:*Numa*"], environment, cwd=tmp_path)
    assert re.search("is at work.*; it leaves to ggml: delta nets$", log, re.MULTILINE)
    assert "[  PASSED  ] 2 tests" in log


@pytest.mark.parametrize(
    ("folder", "api", "reason"),
    [(f"{PACKAGE}/altered-grown/lib", 3, "tensors have 352 bytes"), (BIN, 4, "has backend API 4")],
)
def test_it_stays_out_of_an_abi_that_it_does_not_know(folder, api, reason):
    code = f"""if True:
        import ctypes
        ggml = ctypes.CDLL("{folder}/libggml.so")
        ggml.ggml_backend_reg_by_name.restype = ctypes.POINTER(ctypes.c_int)
        ggml.ggml_backend_reg_by_name(b"CPU")[0] = {api}
        assert not ggml.ggml_backend_load({PLUGIN.encode()})"""
    assert re.search(
        f"the plug-in stays out: this ggml.* {reason}", run([sys.executable, "-c", code])
    )


@contextlib.contextmanager
def rpc_server(log):
    port = free_port()
    command = [*EXEC, f"{LOADED}/ggml-rpc-server", "-H", "127.0.0.1", "-p", str(port), "-t", "1"]
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=VERBOSE, stdout=file, stderr=file) as process,
    ):
        try:
            for _ in range(100):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.mark.parametrize("architecture", ["gpt_oss", "qwen35moe"])
def test_a_model_is_split_over_two_servers_and_the_cpu(architecture, tmp_path):
    job = {"model": small_model(architecture), "task": "recur"}
    stock = run_jobs({"job": job})
    with rpc_server(tmp_path / "0") as first, rpc_server(tmp_path / "1") as second:
        split = run_jobs(
            {"job": job | {"loading": {"servers": [first, second], "n_gpu_layers": 4}}}, PLUGIN
        )
    for part, rows in stock.rows.items():
        assert worst_error(split.rows[part], rows) < 0.02, part
    for log in (split.logs["job"], (tmp_path / "0").read_text(), (tmp_path / "1").read_text()):
        assert re.search(r"fusenorm: took MUL_MAT_ID.* \+ SWIGLU", log)


def test_a_build_without_openmp_keeps_its_threads():
    command = [
        *EXEC,
        f"{LOADED}/llama-bench",
        "-m",
        smollm2("Q8_0"),
        "-t",
        "2",
        "-p",
        "0",
        "-n",
        "100",
        "-r",
        "2",
    ]
    threads = set()
    with subprocess.Popen(
        command, env=os.environ | {"LD_LIBRARY_PATH": LOADED}, stdout=subprocess.PIPE
    ) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/exe").endswith("llama-bench"):
                    threads.update(os.listdir(f"/proc/{process.pid}/task"))
            time.sleep(0.005)
        assert b"fusenorm" in process.stdout.read()
    assert len(threads) == 2


@pytest.mark.parametrize("folder", [BIN, PREBUILT["6441"]])
def test_compare_prints_a_table(folder):
    command = [
        *EXEC[:-1],
        "compare",
        "-m",
        smollm2("Q8_0"),
        "--rounds",
        1,
        "-p",
        8,
        "-n",
        2,
        "-t",
        "1,2",
    ]
    log = run(command, os.environ | {"PATH": folder, "GGML_BACKEND_PATH": PLUGIN})
    assert re.search(
        r"^\| a prompt of 8, n_threads 2 \| [\d.]+ \| [\d.]+ \| [\d.]+x \|$", log, re.MULTILINE
    )
    assert "round 1 of 1: without it" in log
    assert re.search(r"1 threads; llama.cpp \S+ \((CPU|BLAS)\)", log)
    assert ("lacks AVX2" in log) == (folder != BIN)
