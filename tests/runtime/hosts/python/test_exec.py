"""python -m fusenorm exec, on programs that are not llama.cpp's."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import fusenorm
import pytest

FUSENORM = [sys.executable, "-m", "fusenorm"]


def run(*arguments, **environment):
    return subprocess.run(
        [*FUSENORM, *arguments], capture_output=True, text=True, env=os.environ | environment
    )


def test_arguments_and_exit_status_pass_through():
    arguments = ["--", "a b", "", "-h", "--version", "$HOME", "exec"]
    done = run("exec", "sh", "-c", 'printf "%s|" "$@"; exit 7', "sh", *arguments)
    assert (done.stdout, done.returncode) == ("|".join(arguments) + "|", 7)
    (line,) = done.stderr.splitlines()
    assert line.startswith("fusenorm: sh has no ggml of its own")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE])
def test_a_signal_reaches_the_program(number):
    with subprocess.Popen(
        [*FUSENORM, "exec", "sh", "-c", "echo; exec sleep 20"], stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == -number


@pytest.mark.parametrize("folder", ["plain", "with a space"])
def test_it_preloads_one_plugin_after_the_users_own_libraries(folder, tmp_path):
    shutil.copytree(Path(fusenorm.__file__).parent, tmp_path / folder / "fusenorm")
    places = {
        "PYTHONPATH": str(tmp_path / folder),
        "LD_PRELOAD": f"{fusenorm.llama.plugin_path()} libm.so.6",
    }
    path = run("plugin-path", **places).stdout.strip()
    assert path == str(tmp_path / folder / "fusenorm/libggml-fusenorm.so")
    output = run("exec", "sh", "-c", "echo $LD_PRELOAD; cat /proc/self/maps", **places).stdout
    assert output.startswith("libm.so.6:")
    assert path in output
    assert str(fusenorm.llama.plugin_path()) not in output


@pytest.mark.parametrize(
    ("options", "words"), [(["-static"], "is linked statically"), ([], "has ggml linked in")]
)
def test_it_says_when_the_plugin_cannot_get_in(options, words, tmp_path):
    source = '#include <stdlib.h>\nint main() { return getenv("GGML_BACKEND_PATH") ? 1 : 3; }'
    subprocess.run(
        ["cc", "-xc", "-", "-o", tmp_path / "app", *options], input=source, text=True, check=True
    )
    done = run("exec", tmp_path / "app")
    assert done.returncode == 3
    assert done.stderr.startswith(f"fusenorm: the plug-in stays out: app {words}")


def test_a_missing_program_is_named():
    done = run("exec", "no-such-program")
    assert (done.returncode, done.stderr) == (
        127,
        "fusenorm: no-such-program is not a program on the PATH\n",
    )
    done = run("compare", "-m", "model.gguf", PATH="/nowhere")
    assert done.returncode == 1
    assert "name it with --llama-bench" in done.stderr
