"""The command, the DLL and the plug-in under Wine. `./dev test windows` builds them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from llama_files import PLUGIN, smollm2

BUILD = Path(os.environ["WINDOWS_BUILD"])
ROOT = Path(__file__).parents[3]
NOT_ASCII = "modèle 模型 🦙"  # No one code page has them all.


def wine(*command, **options):
    return subprocess.run(["wine", *map(str, command)], capture_output=True, text=True, **options)


def fusenorm(*arguments):
    return wine(BUILD / "fusenorm.exe", *arguments)


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/llama", tmp_path / NOT_ASCII)


def test_a_model_runs_from_and_into_paths_that_are_not_ascii(model):
    output, ids = model / f"{NOT_ASCII}.npy", on_windows(model / "input_ids.npy")
    output.write_text("to be replaced")
    before = set(model.iterdir())
    done = fusenorm("run", on_windows(model) + "\\", "--ids", ids, "-o", on_windows(output))
    assert done.returncode == 0, done.stderr
    expected = np.load(model / "expected.npy")
    np.testing.assert_allclose(np.load(output).reshape(expected.shape), expected, atol=1e-4)
    assert set(model.iterdir()) == before
    greedy = np.load(model / "greedy.npy").ravel()
    done = fusenorm("generate", on_windows(model), "--ids", ids, "-n", len(greedy))
    assert done.stdout.strip() == ",".join(map(str, greedy))


def test_every_byte_of_an_array_is_kept(tmp_path):
    x = np.random.default_rng(0).standard_normal((300, 1000)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)  # Among its bytes are those that end a line or a file of text.
    assert (
        wine(BUILD / "fusenorm.exe", "norm", "x.npy", "-o", "y.npy", cwd=tmp_path).returncode == 0
    )
    x = x.astype(np.float64)
    expected = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=2e-6)


def test_an_error_names_the_path_and_leaves_no_file(model):
    before, folder = set(model.iterdir()), on_windows(model)
    for arguments, cause in [
        ((f"{folder}\\無", "--ids", 1, "-o", f"{folder}\\y.npy"), f"{folder}\\無: No such file"),
        ((folder, "--ids", 1, "-o", f"{folder}\\無\\y.npy"), f"{folder}\\無\\y.npy: No such file"),
        ((folder, "--ids", 10**6, "-o", f"{folder}\\y.npy"), "1000000"),
    ]:
        done = fusenorm("run", *arguments)
        assert (done.returncode, done.stdout) == (1, "")
        assert cause in done.stderr
    assert set(model.iterdir()) == before


@pytest.mark.parametrize("name", ["..\\other.safetensors", "\\other.safetensors", "Z:other"])
def test_an_index_cannot_lead_out_of_its_folder(model, name):
    (model / "model.safetensors").rename(model.parent / "other.safetensors")
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": name}}))
    done = fusenorm("run", on_windows(model), "--dump-graph")
    assert done.returncode == 1
    assert "folder" in done.stderr


def exports_and_imports(library):
    listing = subprocess.check_output(["x86_64-w64-mingw32-objdump", "-p", library], text=True)
    names = listing.partition("[Ordinal/Name Pointer] Table\n")[2].partition("\n\n")[0]
    return set(re.findall(r"\] (\S+)", names)), set(re.findall(r"DLL Name: (\S+)", listing))


def test_the_dll_exports_what_the_headers_declare():
    headers = "".join(map(Path.read_text, ROOT.glob("runtime/include/fusenorm/*.h")))
    declared = set(re.findall(r"\nFUSENORM_API\s[^(]*\b(fusenorm_\w+)\(", headers))
    exported, _ = exports_and_imports(BUILD / "runtime/libfusenorm.dll")
    assert {name for name in exported if not name.endswith(("_init", "_of"))} == declared


def test_the_plugin_needs_no_dll_but_the_systems():
    assert exports_and_imports(PLUGIN)[1] == {"KERNEL32.dll", "msvcrt.dll"}


@pytest.mark.parametrize("kind", ["Q8_0", "BF16"])
def test_llama_cpp_gives_stocks_text_with_the_plugin(kind):
    program = Path(os.environ["WINDOWS_LLAMA"], "llama-simple.exe")
    prompt = "Counting on: " + ", ".join(map(str, range(1, 50))) + ","
    command = program, "-m", on_windows(smollm2(kind)), "-n", 16, prompt
    plugged = {"GGML_BACKEND_PATH": on_windows(PLUGIN), "FUSENORM_LLAMA_VERBOSE": "1"}
    stock, ours = wine(*command), wine(*command, env=os.environ | plugged)
    assert (stock.returncode, ours.returncode) == (0, 0), ours.stderr[-2000:]
    assert ours.stdout == stock.stdout
    assert "49, 50, 51, 52" in ours.stdout
    assert "is at work" in ours.stderr
    assert "leaves to ggml" not in ours.stderr
    for op in ("RMS_NORM", f"MUL_MAT({kind})", "FLASH_ATTN_EXT"):
        assert f"fusenorm: took {op}".lower() in ours.stderr.lower()
