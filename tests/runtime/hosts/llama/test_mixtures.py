"""Small random mixtures of experts and hybrids in llama.cpp, with the plug-in against without."""

import re

import numpy as np
import pytest
from llama_files import PLUGIN, run_jobs, worst_error

from bench.hosts import random_gguf
from bench.hosts.architectures import (
    Sizes,
    attention,
    checkpoint,
    gpt_oss,
    matrices,
    mixture,
    mlp,
    norms,
    qwen3moe,
    qwen35moe,
)
from bench.hosts.random_gguf import Tensor

SIZES = Sizes(2, 9216, 256, 4, 2, 64, 256, 8, 3, spread=0.07)
WIDTH, EXPERTS = SIZES.width, SIZES.experts
SHARED = mixture(SIZES) | mlp(SIZES, "_shexp") | {"exp_probs_b.bias": Tensor((EXPERTS,), 0.1)}
ROUTER = {
    "expert_shared_count": 1,
    "expert_weights_scale": 2.5,
    "expert_weights_norm": True,
    "expert_gating_func": 2,
}


def deepseek2():
    layer = SHARED | norms(WIDTH, "attn_norm", "ffn_norm", "attn_q_a_norm", "attn_kv_a_norm")
    layer |= matrices(
        SIZES,
        attn_q_a=(256, WIDTH),
        attn_q_b=(4 * 96, 256),
        attn_kv_a_mqa=(288, WIDTH),
        attn_v_b=(4, 64, 256),
        attn_output=(WIDTH, 256),
    )
    layer["attn_k_b.weight"] = Tensor((4, 256, 64), 0.07, kind="F32")
    more = {
        "head_count_kv": 1,
        "q_lora_rank": 256,
        "kv_lora_rank": 256,
        "key_length": 288,
        "value_length": 256,
        "key_length_mla": 96,
        "value_length_mla": 64,
    }
    groups = {"rope.dimension_count": 32, "expert_group_count": 4, "expert_group_used_count": 2}
    return checkpoint(
        "deepseek2",
        SIZES,
        [layer] * 2,
        ROUTER | groups | {f"attention.{k}": v for k, v in more.items()},
    )


def glm4moe():
    layer = attention(SIZES) | SHARED | norms(WIDTH, "attn_norm", "post_attention_norm")
    return checkpoint("glm4moe", SIZES, [layer] * 2, ROUTER | {"rope.dimension_count": 32})


def gemma4():
    """Its gate and up are one tensor."""
    layer = (
        attention(SIZES)
        | mlp(SIZES)
        | mixture(SIZES)
        | matrices(SIZES, ffn_gate_up_exps=(EXPERTS, 512, WIDTH))
    )
    del layer["ffn_gate_exps.weight"], layer["ffn_up_exps.weight"]
    layer |= norms(
        WIDTH,
        "attn_norm",
        "post_attention_norm",
        "ffn_norm",
        "post_ffw_norm",
        "pre_ffw_norm_2",
        "post_ffw_norm_1",
        "post_ffw_norm_2",
    )
    layer |= dict.fromkeys(["attn_q_norm.weight", "attn_k_norm.weight"], Tensor((64,), 0.02, 0.4))
    layer |= {
        "ffn_gate_inp.scale": Tensor((WIDTH,), 1, 16),
        "ffn_down_exps.scale": Tensor((EXPERTS,), 0.2, 1),
    }
    more = {
        "sliding_window": 40,
        "sliding_window_pattern": [True, False],
        "key_length_swa": 64,
        "value_length_swa": 64,
    }
    made = checkpoint(
        "gemma4",
        SIZES,
        [layer] * 2,
        {"embedding_length_per_layer_input": 0} | {f"attention.{k}": v for k, v in more.items()},
    )
    made.tensors["rope_freqs.weight"] = Tensor((32,), 0, 1)
    return made


CHECKPOINTS = {
    "qwen3moe": qwen3moe(SIZES),
    "gpt-oss": gpt_oss(SIZES),
    "qwen35moe": qwen35moe(SIZES._replace(layers=4)),
    "deepseek2": deepseek2(),
    "glm4moe": glm4moe(),
    "gemma4": gemma4(),
}
# By name: the architecture, the matrices' type, and the context's settings.
CASES = {
    f"{name} {kind}": (name, kind, {})
    for name in CHECKPOINTS
    for kind in ("F32", "MXFP4" if name == "gpt-oss" else "Q4_K")
}
CASES |= {
    "rollback": ("qwen35moe", "F32", {"n_rs_seq": 3}),
    "one cache": ("qwen35moe", "F32", {"kv_unified": True, "n_threads": 3, "n_threads_batch": 5}),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, jobs = tmp_path_factory.mktemp("mixtures"), {}
    for case, (name, kind, settings) in CASES.items():
        made = CHECKPOINTS[name]
        made.tensors["token_embd.weight"] = Tensor((SIZES.vocabulary, WIDTH), 0.3, kind="F16")
        path = random_gguf.write(folder / f"{case}.gguf", made, lambda _, kind=kind: kind)
        # With a cache of float32, only quantizing rounds anything.
        jobs[case] = {"model": path, "task": "recur", "type_k": 0, "type_v": 0} | settings
    return run_jobs(jobs), run_jobs(jobs, PLUGIN)


@pytest.mark.parametrize("case", CASES)
def test_rows_are_stocks(case, runs):
    stock, ours = (
        np.concatenate([rows for key, rows in run.rows.items() if key.startswith(f"{case}/")])
        for run in runs
    )
    errors = np.linalg.norm(ours - stock, axis=1) / np.linalg.norm(stock, axis=1)
    # Two ways of rounding now and then choose different experts.
    assert 0 < errors.max() < 1e-3 if CASES[case][1] == "F32" else 0 < np.median(errors) < 0.1


@pytest.mark.parametrize("case", ["qwen35moe Q4_K", "rollback"])
def test_a_restored_state_gives_the_same_bits(case, runs):
    rows = runs[1].rows
    assert np.array_equal(rows[f"{case}/restored"], rows[f"{case}/alone"])


def test_a_rollback_returns_to_the_earlier_state(runs):
    rows = runs[1].rows
    assert worst_error(rows["rollback/rolled back"], rows["rollback/draft"][2:]) < 1e-4


GLU = "MUL_MAT_ID(q4_K) + MUL_MAT_ID(q4_K) + SWIGLU"
NET = "GET_ROWS + RMS_NORM + SCALE + RMS_NORM + SCALE + GATED_DELTA_NET + CPY"


@pytest.mark.parametrize(
    ("case", "chains"),
    [
        ("qwen3moe Q4_K", [GLU, "MUL + ADD + ADD:"]),
        (
            "gpt-oss MXFP4",
            [
                "MUL_MAT_ID(mxfp4) + ADD_ID + MUL_MAT_ID(mxfp4) + ADD_ID + SWIGLU_OAI",
                "MUL_MAT_ID(mxfp4) + ADD_ID:",
            ],
        ),
        (
            "qwen35moe Q4_K",
            [GLU, NET, "GET_ROWS + CONCAT + CPY + SSM_CONV + SILU", "RMS_NORM + MUL + SILU + MUL"],
        ),
        ("rollback", [NET, "GET_ROWS + CONCAT + SET_ROWS + SSM_CONV + SILU"]),
        ("deepseek2 Q4_K", [GLU]),
        ("glm4moe Q4_K", [GLU]),
        ("gemma4 Q4_K", ["MUL_MAT_ID(q4_K) + GEGLU"]),
    ],
)
def test_it_takes_their_chains_and_has_fewer_barriers_than_half_their_ops(case, chains, runs):
    log = runs[1].logs[case]
    assert "left MUL_MAT_ID" not in log
    for chain in chains:
        assert f"fusenorm: took {chain}" in log
    assert (
        min(
            int(barriers) / int(ops)
            for barriers, ops in re.findall(r"(\d+) barriers for (\d+) ops", log)
        )
        < 0.5
    )
