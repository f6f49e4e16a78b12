"""Compiles or runs every c, cpp and python block of README.md and docs/.

A C or C++ block with `main(` is linked and run, with "model" as its argument. Any other is compiled
as a function's body or, if it opens with `static`, as it is. A page's Python blocks run in order in
one process. A comment `<!-- given: CODE -->` just above a block is put before it. Samples run in a
folder that has each fixture by its name, and the Llama one as `model`.

A block that names one of HOSTS belongs to that host's check, which sets SAMPLES_HOST.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
HOSTS = {"ggml": r"ggml_\w+\(|ggml\w*\.h", "mpi": r"MPI_\w+\(", "onnxruntime": r"import .*onnx"}
BLOCK = re.compile(
    r"(?:<!-- given:(?P<given>(?:(?!-->).)*)-->\s*)?"
    r"^(?P<indent> *)```(?P<language>c|cpp|python)\n(?P<code>.*?)^(?P=indent)```",
    re.DOTALL | re.MULTILINE,
)
HEADERS = {
    "c": "fusenorm/model.h math.h stdio.h stdlib.h",
    "cpp": "fusenorm/model.hpp algorithm cmath cstdio iostream thread vector",
}
COMPILERS = {
    "c": [os.environ.get("CC", "cc"), "-std=c11"],
    "cpp": [os.environ.get("CXX", "c++"), "-std=c++20"],
}


class Sample(NamedTuple):
    page: str
    line: int
    language: str
    given: str
    code: str


def samples_of_this_host():
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]:
        text = page.read_text()
        for match in BLOCK.finditer(text):
            code = textwrap.dedent(match["code"])
            host = next((name for name, mark in HOSTS.items() if re.search(mark, code)), "core")
            if host == os.environ["SAMPLES_HOST"]:
                line = text.count("\n", 0, match.start("code"))
                given = textwrap.dedent(match["given"] or "").strip()
                yield Sample(str(page.relative_to(ROOT)), line, match["language"], given, code)


def cases():
    """One for each C or C++ block, and one for all of a page's Python."""
    grouped = {}
    for each in samples_of_this_host():
        where = "python" if each.language == "python" else each.line
        grouped.setdefault(f"{each.page}:{where}", []).append(each)
    assert grouped, "the docs have no sample for this host"
    return [pytest.param(samples, id=name) for name, samples in grouped.items()]


def run(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr


def as_translation_unit(sample):
    include = re.compile(r"^#include.*\n", re.MULTILINE)
    head = "".join(f"#include <{name}>\n" for name in HEADERS[sample.language].split())
    head += "".join(include.findall(sample.code))
    code = include.sub("", sample.code)
    if code.lstrip().startswith("static "):
        return f"{head}{sample.given}\n{code}"
    return f"{head}void sample(void) {{\n{sample.given}\n{code}}}\n"


@pytest.mark.parametrize("samples", cases())
def test_sample_works_as_written(samples, tmp_path):
    fixtures = ROOT / "tests/fixtures"
    for fixture in fixtures.iterdir():
        (tmp_path / fixture.name).symlink_to(fixture)
    (tmp_path / "model").symlink_to(fixtures / "llama")

    sample = samples[0]
    if sample.language == "python":
        program = "\n".join(f"{each.given}\n{each.code}" for each in samples)
        (tmp_path / "sample.py").write_text(program)
        run(tmp_path, sys.executable, "sample.py")
        return

    source = tmp_path / f"sample.{sample.language}"
    compiler = [
        *COMPILERS[sample.language],
        "-Wall",
        "-Werror",
        "-Wno-unused",
        "-Wno-uninitialized",
    ]
    compiler += [f"-I{ROOT}/runtime/include", f"-I{ROOT}/runtime/hosts/ggml/include", source]
    if "main(" not in sample.code:
        source.write_text(as_translation_unit(sample))
        run(tmp_path, *compiler, "-fsyntax-only")
        return
    source.write_text(sample.code)
    libraries = [os.environ["FUSENORM_LIBRARY"], "-ltbb", "-lstdc++", "-lm", "-pthread"]
    run(tmp_path, *compiler, *libraries, "-o", "sample")
    run(tmp_path, "./sample", "model")
