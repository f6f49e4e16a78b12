"""The options, the rotation and the machine's name that the suites share, and the hosts' table."""

import json
from contextlib import closing

import pytest

from bench.driver.machine import cpu_name
from bench.driver.markdown import tables
from bench.driver.options import needs, parse_options
from bench.driver.turns import Worker, WorkerError, rotation
from bench.hosts.suite import rows


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "chart norms"),
        ("--peers=ggml,aten --threads all", "chart norms peer:ggml peer:aten"),
        ("--docs", "chart norms peer:onednn peer:aten peer:onnxruntime peer:ggml"),
        ("--report results.json --docs", "chart"),
        ("--peers --no-build", ""),
        ("--models", "models llama.cpp onnxruntime"),
        ("--engines fusenorm --models --threads 1", "models"),
        ("--hosts mpi numpy", "host:mpi host:numpy"),
        (
            "--hosts",
            "host:numpy host:smollm2 host:minilm host:accelerate host:backward host:onnxruntime "
            "host:ggml host:llama host:product host:attention host:mpi host:estimates",
        ),
    ],
)
def test_only_what_is_asked_for_is_prepared(arguments, words):
    assert needs(parse_options(arguments.split())) == words.split()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--peers=mkl", "mkl"),
        ("--rounds 0", "--rounds"),
        ("--threads 1,99999", "99999"),
        ("--filter (", "regular expression"),
        ("--docs --filter rows", "whole run"),
        ("--models --engines vllm", "vllm"),
        ("--models --peers", "--peers"),
        ("--models --hosts", "--hosts"),
        ("--hosts jax", "jax"),
    ],
)
def test_a_bad_option_is_refused_by_name(capsys, arguments, named):
    with pytest.raises(SystemExit):
        parse_options(arguments.split())
    assert named in capsys.readouterr().err.splitlines()[-1]


def test_every_other_round_goes_backwards():
    assert "".join(name for _, name in rotation("abc", range(3))) == "abccbaabc"


def test_a_worker_that_ended_before_the_request_is_named():
    with closing(Worker("peer", ["false"], {})) as worker:
        worker.process.wait()
        with pytest.raises(WorkerError, match="peer ended with status 1 at work"):
            worker.ask("work")


@pytest.mark.parametrize(
    ("family", "model", "name"),
    [(25, 1, "Zen 3"), (25, 17, "Zen 4"), (26, 2, "Zen 5"), (23, 49, "family 23 model 49")],
)
def test_generations_with_one_model_name_are_told_apart(family, model, name):
    cpuinfo = f"cpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: AMD EPYC\n"
    assert cpu_name(cpuinfo) == f"AMD EPYC {name}"


def test_rows_share_a_table_by_their_first_heading():
    assert tables([{"A": "1"}, {"X": "2"}, {"A": "3", "B": "4"}]) == (
        "| A | B |\n|---|---|\n| 1 |  |\n| 3 | 4 |\n\n| X |\n|---|\n| 2 |"
    )


def test_a_hosts_gain_is_the_median_ratio_within_a_round():
    line = json.dumps({"case": "whole", "seconds": {"before": [2, 4, 9], "after": [1, 8, 3]}})
    assert [list(row.values()) for row in rows("ggml", line)] == [
        ["ggml", "whole", "before", "4,000,000"],
        ["ggml", "whole", "after", "3,000,000", "2.00x"],
    ]
