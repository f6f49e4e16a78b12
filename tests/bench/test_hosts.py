"""The hosts' data files, and the pages that are made of them."""

import json
import re
from pathlib import Path

import pytest

from bench.hosts import record

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("host", record.PAGES)
def test_the_page_has_the_figures_of_the_data_files(host):
    text = (ROOT / record.PAGES[host]).read_text()
    assert "| Geometric mean |" in text
    assert record.page(host, ROOT) == text


def test_a_table_can_name_its_rivals():
    cases = {f"{n}, one": {"a": [2], "ours": [1], "b": [n]} for n in (1, 9)}
    assert record.table("CPU", cases, ["b", "a"]).endswith("| Geometric mean | 3.00x / 2.00x |")


def test_a_partial_run_replaces_only_its_own_cases(tmp_path):
    def run(**cases):
        lines = (json.dumps({"case": f"{k}, prompt", "seconds": v}) for k, v in cases.items())
        record.save("llama", "\n".join(lines), tmp_path)

    (tmp_path / "docs").mkdir()
    (tmp_path / record.PAGES["llama"]).write_text("<!-- figures: ^[ab] -->\nstale\n<!-- end -->")
    run(a={"stock": [1], "ours": [1]}, b={"stock": [8], "ours": [1], record.LIMIT: [0.5]})
    run(a={"stock": [2, 4, 90], "ours": [1, 2, 1]}, c={"stock": [1], "ours": [1]})
    assert record.page("llama", tmp_path).splitlines()[3:] == [
        "| a | 2.00x |",
        "| b | 8.00x (50%) |",
        "| Geometric mean | 4.00x |",
        "<!-- end -->",
    ]


def test_estimates_are_filed_under_their_estimator_and_an_empty_run_nowhere(tmp_path):
    record.save("estimates", "", tmp_path)
    line = {"case": "a, b", "cycles": {"ggml": [6], "ours": [2]}, "by": "tool 1"}
    record.save("estimates", json.dumps(line), tmp_path)
    (path,) = tmp_path.glob("bench/results/*/*")
    assert path.name == "by-tool-1.json"
    assert json.loads(path.read_text())["cases"] == {"a, b": line["cycles"]}


def test_with_i8mm_the_plugin_takes_the_formats_that_are_estimated_ahead():
    cases = json.loads((ROOT / "bench/results/estimates/by-llvm-mca-19.json").read_text())["cases"]

    def least(work):
        pairs = (cases[f"{work}, Neoverse {cpu}"] for cpu in ("V1", "V2"))
        return min(record.gain(each["ggml"], each["fusenorm"]) for each in pairs)

    formats = re.findall(r"tile of (\w+), Neoverse V1", " ".join(cases))
    ahead = [f for f in formats if least(f"tile of {f}") > 1 and least(f"one row of {f}") > 0.95]
    source = (ROOT / "runtime/hosts/llama/host_checks.cc").read_text()
    listed = source.partition("kAheadWithI8mm[] = {")[2].partition("}")[0]
    assert re.findall(r"FUSENORM_(\w+)", listed) == [each.upper() for each in ahead]
