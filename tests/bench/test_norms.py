"""The report's arithmetic, on timings whose ratios are worked out by hand."""

import shutil
import sys
from dataclasses import replace

import pytest

from bench.driver import ROOT
from bench.driver.programs import Program, Timing
from bench.driver.turns import WorkerError
from bench.norms import chart, record, tables
from bench.norms.figures import comparisons
from bench.norms.measure import measure
from bench.norms.results import OURS, Case, Results

DATA, PAGE = ROOT / "bench/results", ROOT / "docs/benchmarks.md"


def took(*seconds, size=100, right=True):
    return Timing(right=right, error=0.0 if right else None, bytes=size, seconds=list(seconds))


def run_of(timings):
    results = Results("2 cores of Test CPU", cache_bytes=1000, rounds=1)
    for name, by_program in timings.items():
        results.timings[Case.parse(name)] = {
            program: timing if isinstance(timing, Timing) else took(timing)
            for program, timing in by_program.items()
        }
        results.versions |= dict.fromkeys(by_program, "1.0")
    return results


def gains(results, rival, name):
    (found,) = (ratios for *names, ratios in comparisons(results) if names == [rival, name])
    return list(found.values())


ROWS = run_of(
    {
        "rows/layer_norm/f32/128x768/t1": {"fusenorm": 1, "onednn": 2, "aten": 3, "loops": 1},
        "rows/rms_norm/f32/128x768/t1": {"fusenorm": 1, "onednn": 9, "ggml": 8, "loops": 4},
        "rows/rms_norm/f32/1x768/t1": {"fusenorm": 2, "prepared": 1, "onednn": 4, "loops": 4},
        "rows/rms_norm/bf16/16x3072/t1": {"fusenorm": 2, "aten": 1, "loops": 64},
        "rows/rms_norm/f16/16x3072/t1": {"fusenorm": 1, "onnxruntime": 18},
        "odd/rms_norm/f32/128x781/t1": {"fusenorm": 100, "onednn": 1, "loops": 1},
    }
)


@pytest.mark.parametrize(
    "row",
    [
        "the fastest library | f32, several rows | 4.00x | 2.00x | 0 of 2 | `rows/layer_norm/f32",
        "the fastest library | bf16, several rows | **0.50x** | **0.50x** | 1 of 1 |",
        "the fastest library | f16, several rows | 18.00x | 18.00x | 0 of 1 |",
        "the fastest library | one row | 2.00x | 2.00x | 0 of 1 |",
        "the fastest library | odd width, asleep, large mean | **0.01x** | **0.01x** | 1 of 1 |",
        "plain loops | several rows | 5.03x | 1.00x | 0 of 3 |",
        "plain loops | one row of up to 1,536 | 2.00x | 2.00x | 0 of 1 |",
        "plain loops | one row, prepared | 4.00x | 4.00x | 0 of 1 |",
    ],
)
def test_each_comparison_takes_its_own_cases_and_the_fastest_rival(row):
    assert row in tables.summary(ROWS)


def test_a_stalled_sample_does_not_move_a_time():
    assert took(2, 900, 1, 3, 2).median == 2


def test_a_wrong_or_unable_peer_is_named_and_is_in_no_ratio():
    rivals = {"onednn": Timing(unsupported="no f16"), "ggml": took(1, right=False), "aten": 6}
    results = run_of({"rows/rms_norm/f16/16x3072/t1": {"fusenorm": 2, **rivals}})
    results.missing = ["onnxruntime"]
    assert gains(results, "the fastest library", "f16, several rows") == [3]
    assert results.failures() == []
    report = tables.report(results, "")
    assert "| 3.00x | 2,000,000 | n/a | 1,000,000 (wrong by NaN) | 6,000,000 |" in report
    assert "oneDNN, in 1 case: could not run (no f16)" in report
    assert "ggml, in 1 case: gave a wrong answer" in report
    assert "ONNX Runtime could not be had" in report


def test_our_own_wrong_answer_is_a_failure_and_has_no_speed():
    wrong = took(1, right=False)
    results = run_of(
        {
            "rows/layer_norm/f32/128x768/t1": {"fusenorm": wrong, "onednn": 5},
            "large_mean/layer_norm/f32/128x768/t1": {"fusenorm": wrong, "loops": wrong},
        }
    )
    assert [line.split()[0] for line in results.failures()] == ["fusenorm", "fusenorm"]
    assert gains(results, "the fastest library", "f32, several rows") == []


def test_memcpy_past_the_cache_is_counted_apart():
    results = run_of(
        {
            "rows/rms_norm/f32/256x4096/t1": {"fusenorm": took(9, size=1000), "memcpy": 1},
            "rows/rms_norm/f32/8192x4096/t1": {"fusenorm": took(4, size=1001), "memcpy": 5},
        }
    )
    assert gains(results, "memcpy", "row norms past the cache") == [1.25]
    assert gains(results, "memcpy", "f32, several rows in cache") == [1 / 9]


def test_channel_norms_and_quantizers_have_their_own_rivals():
    results = run_of(
        {
            "channels/group_norm/f32/8x64x56x56-nchw/t1": {"fusenorm": 2, "onednn": 1, "aten": 4},
            "channels/group_norm/f32/8x64x56x56-nhwc/t1": {"fusenorm": 1, "onednn": 9, "aten": 8},
            "fusion/rms_norm.q8_0/f32/256x4096/t1": {"fusenorm": 2, "unfused": 3},
            "fusion/rms_norm.int8/f32/256x4096/t1": {"fusenorm": 4, "unfused": 5},
            "fusion/rms_norm.q8_k/f32/256x4096/t1": {"fusenorm": 9, "unfused": 1},
        }
    )
    assert gains(results, "the fastest library", "channel norms") == [0.5, 8]
    assert gains(results, "unfused passes", "Q8_0 output") == [1.5]
    assert gains(results, "unfused passes", "int8 output") == [1.25]
    assert "lose to their unfused passes: `rms_norm.q8_k`." in tables.summary(results)


def test_threads_are_compared_with_one_and_with_always_splitting():
    results = run_of(
        {
            "sweep/layer_norm/f32/2x768/t1": {"fusenorm": 10},
            "sweep/layer_norm/f32/2x768/t2": {"fusenorm": 8},
            "sweep/layer_norm.always_split/f32/2x768/t2": {"fusenorm": 4},
        }
    )
    assert gains(results, "one thread", "several threads") == [1.25]
    assert gains(results, "always splitting", "the pool's choice") == [0.5]


def test_scaling_is_per_element():
    results = run_of(
        {
            "scale/rms_norm/f32/8192x4096/t1": {"fusenorm": 1},
            "scale/rms_norm/f32/81920x4096/t1": {"fusenorm": 20},
        }
    )
    assert gains(results, "8192x4096, per element", "81920x4096") == [0.5]


def test_a_slight_loss_does_not_print_as_level():
    results = run_of({"rows/rms_norm/f32/16x3072/t1": {"fusenorm": 1, "onednn": 0.999}})
    assert "| **0.99x** | 1 of 1 |" in tables.summary(results)


def test_the_chart_joins_cases_of_one_size():
    results = run_of(
        {
            "rows/rms_norm/f32/256x4096/t1": {"fusenorm": took(1, size=3 * 10**9)},
            "rows/layer_norm/f32/128x768/t1": {"fusenorm": took(1, size=10**9)},
            "rows/rms_norm/f32/128x768/t1": {"fusenorm": took(0.25, size=10**9)},
        }
    )
    points = chart.curve(results, results.cases("rows"), "fusenorm")
    assert points == [(10**9, pytest.approx(2)), (3 * 10**9, pytest.approx(3))]


def test_a_saved_run_loads_as_it_was_or_with_its_medians(tmp_path):
    rivals = {"onednn": Timing(unsupported='no "f16"'), "ggml": took(1, right=False)}
    results = run_of({"rows/rms_norm/f16/16x3072/t1": {"fusenorm": took(9, 1, 2), **rivals}})
    record.save(results, tmp_path / "run.json")
    assert record.load(tmp_path / "run.json") == results
    record.save(results, tmp_path / "run.json", medians=True)
    assert list(record.load(tmp_path / "run.json").timings.values()) == [
        {"fusenorm": took(2), **rivals}
    ]


@pytest.mark.parametrize("text", ["", "[]", '{"benchmarks": []}', '{"timings": {"a/b": {}}}'])
def test_another_file_is_refused_by_name(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(ValueError, match=r"other\.json is not a run's"):
        record.load(tmp_path / "other.json")


def test_the_page_has_the_figures_of_the_data_files():
    """After a change to either, run ./dev bench --report bench/results/FILE --docs."""
    runs = record.recorded_runs(DATA)
    assert runs
    assert record.FIGURES.findall(PAGE.read_text()) == [record.page_figures(runs)]


def test_no_recorded_loss_is_left_out_of_the_figures():
    for run in record.recorded_runs(DATA):
        shown = [ratios for _, _, ratios in comparisons(run)]
        for case, timings in run.timings.items():
            rivals = [t.median for name, t in timings.items() if t.right and OURS not in name]
            if (gain := min(rivals, default=1e9) / timings[OURS].median) < 1:
                assert any(ratios.get(case) == gain for ratios in shown), case


def test_recording_a_cpu_replaces_its_own_file_and_keeps_the_rest(tmp_path):
    data = shutil.copytree(DATA, tmp_path / "results")
    page = tmp_path / "benchmarks.md"
    page.write_text("# Title\n\n## Figures\n\nOld.\n\n## Method\n\nKept.\n")
    for rounds in (3, 5):
        record.update_docs(replace(ROWS, rounds=rounds, versions={OURS: "1, sse4"}), data, tmp_path)
    with pytest.raises(ValueError, match="whole run"):
        record.update_docs(replace(ROWS, filter="rows"), data, tmp_path)

    kept = {path.name: path.read_bytes() for path in data.glob("*.json")}
    assert b'"rounds": 5' in kept.pop("test-cpu-sse4.json")
    assert kept == {path.name: path.read_bytes() for path in DATA.glob("*.json")}
    text = page.read_text()
    assert text.startswith("# Title\n\n## Figures\n\n### ") and "Old." not in text
    assert text.endswith("(bandwidth.png)\n\n## Method\n\nKept.\n")
    assert text.count("\n### ") == len(kept) + 1 and "### Test CPU, sse4\n" in text
    assert (tmp_path / "bandwidth.png").read_bytes().startswith(b"\x89PNG")


def test_rounds_accumulate_and_a_program_that_dies_is_named(tmp_path):
    case = Case.parse("rows/rms_norm/f32/1x768/t1")
    later = case._replace(shape="1x4096")
    script = tmp_path / "three_turns"
    script.write_text(f"""#!{sys.executable}
import json
print(json.dumps(dict(version="1", cache_bytes=0, cases=["{case}", "{later}"])), flush=True)
for seconds in (0.001, 0.002, 0.003):
    input()
    print(json.dumps(dict(right=True, seconds=[seconds], page_faults=1)), flush=True)
input()
raise SystemExit(7)
""")
    script.chmod(0o755)
    program = Program("peer", script, [1])
    results = Results("a test machine", 0, rounds=3)
    try:
        measure([case], [program], results)
        timing = results.timings[case]["peer"]
        assert (timing.seconds, timing.page_faults) == ([0.001, 0.002, 0.003], 3)
        with pytest.raises(WorkerError, match=f"peer ended with status 7 at {later}"):
            program.ask(str(later))
    finally:
        program.close()
