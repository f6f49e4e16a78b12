"""The report's arithmetic, on timings whose ratios are worked out by hand."""

import sys

import pytest

from bench.norms import chart, tables
from bench.norms.__main__ import update_docs
from bench.norms.figures import failures, headline_figures
from bench.norms.measure import Program, ProgramError, measure
from bench.norms.results import Case, Results, Timing


def took(*seconds, size=100, right=True):
    return Timing(right=right, error=0.0 if right else None, bytes=size, seconds=list(seconds))


def run_of(timings):
    results = Results("a test machine", cache_bytes=1000, rounds=1)
    for name, by_program in timings.items():
        results.timings[Case.parse(name)] = {
            program: timing if isinstance(timing, Timing) else took(timing)
            for program, timing in by_program.items()
        }
        results.versions |= dict.fromkeys(by_program, "1.0")
    return results


def figure(results, words):
    (found,) = (f for f in headline_figures(results) if words in f.name)
    return found


ROWS = run_of(
    {
        "rows/layer_norm/f32/128x768/t1": {"fusenorm": 1, "onednn": 2, "aten": 3, "loops": 1},
        "rows/rms_norm/f32/128x768/t1": {"fusenorm": 1, "onednn": 9, "ggml": 8, "loops": 4},
        "rows/rms_norm/f32/1x768/t1": {"fusenorm": 2, "onednn": 4, "loops": 4},
        "rows/rms_norm/bf16/16x3072/t1": {"fusenorm": 2, "aten": 1, "loops": 64},
        "rows/rms_norm/f16/16x3072/t1": {"fusenorm": 1, "onnxruntime": 18},
        "odd/rms_norm/f32/128x781/t1": {"fusenorm": 100, "onednn": 1, "loops": 1},
    }
)


@pytest.mark.parametrize(
    ("words", "value", "cases", "verdict"),
    [
        ("f32, several rows", 4, 2, "met"),
        ("bf16 and f16", 3, 2, "missed"),
        ("worst single case", 0.5, 5, "missed"),
        ("One row", 2, 1, "missed"),
        ("plain loops, geometric mean", 4, 4, "met"),
        ("plain loops, f32 alone", 2, 3, ""),
        ("128x768, one thread", 2, 1, "met"),
        ("256x4096, one thread", None, 0, "not measured"),
    ],
)
def test_each_target_takes_its_own_cases_and_the_fastest_rival(words, value, cases, verdict):
    found = figure(ROWS, words)
    assert (found.value, found.cases, found.verdict) == (pytest.approx(value), cases, verdict)


def test_a_stalled_sample_does_not_move_a_time():
    assert took(2, 900, 1, 3, 2).median == 2


def test_a_wrong_or_unable_peer_is_named_and_is_in_no_ratio():
    rivals = {"onednn": Timing(unsupported="no f16"), "ggml": took(1, right=False), "aten": 6}
    results = run_of({"rows/rms_norm/f16/16x3072/t1": {"fusenorm": 2, **rivals}})
    results.missing = ["onnxruntime"]
    assert figure(results, "worst single case").value == 3
    assert failures(results) == []
    report = tables.report(results, None)
    assert "| 2,000,000 | n/a | 1,000,000 (wrong, NaN) | 6,000,000 | 3.00x |" in report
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
    assert [line.split()[0] for line in failures(results)] == ["fusenorm", "fusenorm"]
    assert figure(results, "worst single case").verdict == "not measured"


def test_memcpy_counts_only_beyond_the_cache():
    results = run_of(
        {
            "rows/rms_norm/f32/256x4096/t1": {"fusenorm": took(9, size=1000), "memcpy": 1},
            "rows/rms_norm/f32/8192x4096/t1": {"fusenorm": took(4, size=1001), "memcpy": 5},
        }
    )
    assert figure(results, "over memcpy,").value == pytest.approx(1.25)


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
    assert figure(results, "oneDNN and PyTorch").value == pytest.approx(2)
    assert figure(results, "BatchNorm: the worst case").value == 0.5
    assert figure(results, "Q8_0 output").value == 1.5
    assert figure(results, "int8 output").value == 1.25


@pytest.mark.parametrize(
    ("two_threads", "verdict"),
    [((5, 5, 5), "met"), ((9.5, 10.5, 12), "within noise"), ((12, 13, 14), "missed")],
)
def test_slower_threads_are_a_miss_unless_the_samples_overlap(two_threads, verdict):
    results = run_of(
        {
            "sweep/layer_norm/f32/2x768/t1": {"fusenorm": took(9, 10, 11)},
            "sweep/layer_norm/f32/2x768/t2": {"fusenorm": took(*two_threads)},
            "sweep/layer_norm.always_split/f32/2x768/t2": {"fusenorm": 99},
        }
    )
    found = figure(results, "Several threads")
    assert (found.value, found.verdict) == (10 / two_threads[1], verdict)


def test_scaling_is_per_element():
    results = run_of(
        {
            "scale/rms_norm/f32/8192x4096/t1": {"fusenorm": 1},
            "scale/rms_norm/f32/81920x4096/t1": {"fusenorm": 20},
        }
    )
    assert figure(results, "per element").value == pytest.approx(0.5)


def test_a_near_miss_does_not_print_as_its_target():
    results = run_of({"rows/rms_norm/f32/16x3072/t1": {"fusenorm": 1, "onednn": 1.499}})
    assert "| 1.5x | 1.49x | missed |" in tables.summary(results)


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


def test_a_saved_run_loads_as_it_was(tmp_path):
    ROWS.save(tmp_path / "run.json")
    assert Results.load(tmp_path / "run.json") == ROWS


@pytest.mark.parametrize("text", ["", "[]", '{"benchmarks": []}', '{"timings": {"a/b": {}}}'])
def test_another_file_is_refused_by_name(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(ValueError, match=r"other\.json is not a run's"):
        Results.load(tmp_path / "other.json")


def test_updating_the_docs_replaces_the_results_alone(tmp_path):
    (tmp_path / "benchmarks.md").write_text("# Title\n\nMethod.\n\n## Results\n\nOld.\n")
    (tmp_path / "new.png").write_bytes(b"chart")
    update_docs(tmp_path, "New.\n", tmp_path / "new.png")
    assert (tmp_path / "benchmarks.md").read_text() == "# Title\n\nMethod.\n\n## Results\n\nNew.\n"
    assert (tmp_path / "bandwidth.png").read_bytes() == b"chart"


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
        with pytest.raises(ProgramError, match=f"peer ended with status 7 at {later}"):
            program.take_turn(later)
    finally:
        program.close()
