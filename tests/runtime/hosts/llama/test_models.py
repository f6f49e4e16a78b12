"""Small random checkpoints in llama.cpp, with the plug-in against without."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from llama_files import PLUGIN, cached, convert, quantized, run_jobs, worst_error
from safetensors.torch import save_file

SIZES = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"max_position_embeddings": 2048, "initializer_range": 0.07}  # So that attention matters.
ROTARY = SIZES | {"intermediate_size": 512, "num_key_value_heads": 2, "head_dim": 64}
WINDOWS = {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 256}
FAMILIES = {
    "llama": (hf.LlamaForCausalLM, ROTARY),
    "qwen3": (hf.Qwen3ForCausalLM, ROTARY | {"tie_word_embeddings": True}),
    "gemma3": (hf.Gemma3ForCausalLM, ROTARY | WINDOWS | {"query_pre_attn_scalar": 64}),
    "gpt2": (hf.GPT2LMHeadModel, SIZES | {"n_ctx": 2048}),
    "bert": (hf.BertModel, SIZES | {"intermediate_size": 512}),
    "moe": (hf.Qwen3MoeForCausalLM, ROTARY | EXPERTS),
}


def save_checkpoint(family, folder):
    name = "sentence-transformers/all-MiniLM-L6-v2" if family == "bert" else "openai-community/gpt2"
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    kind, settings = FAMILIES[family]
    torch.manual_seed(0)
    model = kind(kind.config_class(vocab_size=len(tokenizer), **settings))
    for parameter in model.parameters():  # Norms and biases start as ones and zeros.
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def model_file(family, kind):
    def make(path):
        with tempfile.TemporaryDirectory() as folder:
            save_checkpoint(family, folder)
            convert("convert_hf_to_gguf.py", folder, "--outtype", "f32", "--outfile", path)

    floats = cached(family, make)
    return floats if kind == "F32" else quantized(floats, kind)


def make_adapter(path):
    with tempfile.TemporaryDirectory() as folder:
        save_checkpoint("llama", folder)
        adapter = Path(folder, "adapter")
        adapter.mkdir()
        (adapter / "adapter_config.json").write_text(json.dumps({"r": 32, "lora_alpha": 32}))
        shapes = {
            "self_attn.q_proj": (256, 256),
            "mlp.up_proj": (512, 256),
            "mlp.down_proj": (256, 512),
        }
        tensors = {
            f"base_model.model.model.layers.1.{name}.lora_{side}.weight": 0.1 * torch.randn(shape)
            for name, (outputs, inputs) in shapes.items()
            for side, shape in (("A", (32, inputs)), ("B", (outputs, 32)))
        }
        save_file(tensors, adapter / "adapter_model.safetensors")
        convert(
            "convert_lora_to_gguf.py",
            adapter,
            "--base",
            folder,
            "--outtype",
            "f16",
            "--outfile",
            path,
        )


ON, OFF, Q5_1, Q8_0, BF16 = 1, 0, 7, 8, 30  # Of llama_flash_attn_type and ggml_type.
CONTEXTS = {
    "unified": {"kv_unified": True},
    "streams": {"kv_unified": False},
    "-fa on": {"kv_unified": True, "flash_attn_type": ON, "swa_full": False, "n_ubatch": 64},
    "-fa off": {"flash_attn_type": OFF},
    "q8_0 cache": {"type_k": Q8_0, "type_v": Q8_0},
    "mixed cache": {"type_k": Q5_1, "type_v": Q8_0},
    "bf16 cache": {"type_k": BF16, "type_v": BF16},
}
# By name: the family, the file's type, the worker's task and its arguments.
CASES = {
    f"{family} {kind} {context}": (family, kind, "serve", CONTEXTS[context])
    for family, kinds, contexts in [
        ("llama", ["F32", "Q8_0"], CONTEXTS),
        ("llama", ["BF16", "Q4_0", "Q5_1", "Q4_K_M", "Q6_K", "Q3_K_M", "IQ4_XS"], ["unified"]),
        ("qwen3", ["F32", "Q4_K_M"], ["unified", "streams"]),
        ("gemma3", ["F32", "Q4_0"], ["unified", "streams", "-fa on"]),
        ("gpt2", ["F32", "Q8_0"], ["unified"]),
        ("moe", ["F32", "Q4_0"], ["unified"]),
    ]
    for kind in kinds
    for context in contexts
} | {
    "bert F32": ("bert", "F32", "embed", {}),
    "bert Q8_0": ("bert", "Q8_0", "embed", {}),
    "a decoder's embeddings": ("qwen3", "Q4_K_M", "embed", {}),
    "lora": ("llama", "Q4_0", "adapt", {}),
    "abort": ("llama", "Q8_0", "abort", {}),
    "threads": ("llama", "Q4_K_M", "share", {}),
    "no mmap": ("gpt2", "Q8_0", "serve", {"loading": {"load_mode": 0}}),
}


@pytest.fixture(scope="module")
def jobs():
    jobs = {
        name: {"model": model_file(family, kind), "task": task, **arguments}
        for name, (family, kind, task, arguments) in CASES.items()
    }
    jobs["lora"]["adapter"] = cached("adapter", make_adapter)
    return jobs


@pytest.fixture(scope="module")
def stock(jobs):
    return run_jobs(jobs)


@pytest.fixture(scope="module")
def plugged(jobs):
    return run_jobs(jobs, PLUGIN)


@pytest.mark.parametrize("name", CASES)
def test_every_row_is_stocks(name, stock, plugged):
    # ggml rounds queries to the cache's type. With quantized weights, both round activations.
    exact = CASES[name][1] == "F32" and "cache" not in name
    parts = [key for key in stock.rows if key.startswith(f"{name}/")]
    assert parts
    for key in parts:
        assert worst_error(plugged.rows[key], stock.rows[key]) < (0.005 if exact else 0.08), key
    assert "fusenorm: took" in plugged.logs[name]
    assert "fusenorm: " not in stock.logs[name]


def test_the_comparison_would_see_a_wrong_history_or_a_lost_adapter(stock):
    rows = stock.rows
    assert worst_error(rows["lora/adapted"], rows["lora/before"]) > 0.3
    # The same token, after 300 others and after none.
    late, early = (rows[f"llama Q8_0 unified/{part}"][:1] for part in ("step 0", "prompts"))
    assert worst_error(late, early) > 0.3


@pytest.mark.parametrize(
    "name", ["llama Q8_0 unified", "llama Q8_0 streams", "gemma3 Q4_0 unified"]
)
def test_a_restored_sequence_goes_on_as_it_would_have(name, plugged):
    assert worst_error(plugged.rows[f"{name}/restored"], plugged.rows[f"{name}/alone"]) < 0.03


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        (
            "llama Q8_0 unified",
            [
                "took ADD + RMS_NORM + MUL to q8_0",
                "took MUL_MAT(q8_0) + MUL_MAT(q8_0) + SWIGLU to q8_0",
                "took FLASH_ATTN_EXT(f16) to q8_0",
                "took ROPE",
            ],
        ),
        (
            "qwen3 Q4_K_M unified",
            ["took RMS_NORM + MUL + ROPE", "took ADD + RMS_NORM + MUL to q8_k"],
        ),
        ("gemma3 Q4_0 unified", ["took RMS_NORM + MUL + ADD + RMS_NORM + MUL to q8_0"]),
        ("llama Q8_0 streams", ["took FLASH_ATTN_EXT(f16)"]),
        ("llama Q8_0 -fa off", ["took MUL_MAT(f16) + SOFT_MAX + MUL_MAT(f16) + CONT to q8_0"]),
        ("llama Q8_0 q8_0 cache", ["took FLASH_ATTN_EXT(q8_0)"]),
        ("llama Q8_0 mixed cache", ["took FLASH_ATTN_EXT(q5_1)"]),
        ("llama Q4_K_M unified", ["took MUL_MAT(q4_K)", "took MUL_MAT(q6_K)"]),
        ("llama Q3_K_M unified", ["took MUL_MAT(q3_K)"]),
        ("llama BF16 unified", ["took MUL_MAT(bf16) + MUL_MAT(bf16) + SWIGLU"]),
        ("lora", ["took MUL_MAT(f16)"]),
        ("gemma3 Q4_0 -fa on", ["took MUL_MAT(q4_0) + MUL_MAT(q4_0) + GEGLU", "took FLASH_ATTN"]),
        ("gpt2 Q8_0 unified", ["took MUL_MAT(q8_0) + ADD + GELU to q8_0"]),
        ("bert Q8_0", ["took ADD + NORM + MUL + ADD to q8_0", "took FLASH_ATTN_EXT"]),
        (
            "moe Q4_0 unified",
            ["took MUL_MAT(q4_0)", "took MUL_MAT_ID(q4_0) + MUL_MAT_ID(q4_0) + SWIGLU to q8_0"],
        ),
    ],
)
def test_it_reports_what_it_took(name, lines, plugged):
    for line in lines:
        assert f"fusenorm: {line}" in plugged.logs[name]


def test_fa_auto_stays_on_and_the_graph_in_one_piece(plugged):
    log = plugged.logs["llama Q8_0 unified"]
    assert "Flash Attention enabled" in log
    assert "set to disabled" not in log
    assert set(re.findall(r"splits = (\d+)", log)) == {"1"}


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_K_M"])
def test_a_model_that_has_run_is_saved_as_stock_saves_it(kind, tmp_path):
    job = {"model": model_file("llama", kind), "task": "save"}
    # Stock cannot read back what it has repacked.
    run_jobs({"": job | {"path": tmp_path / "stock", "loading": {"use_extra_bufts": False}}})
    run_jobs({"": job | {"path": tmp_path / "ours"}}, PLUGIN)
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "stock").read_bytes()


@pytest.mark.parametrize(
    ("environment", "reason"),
    [
        ({"FUSENORM_TARGET": "baseline"}, "it needs AVX2"),
        ({"FUSENORM_TARGET": "mmx"}, 'FUSENORM_TARGET is "mmx"'),
        ({"FUSENORM_LLAMA_VERBOSE": "yes"}, 'FUSENORM_LLAMA_VERBOSE is "yes"'),
    ],
)
def test_a_refusal_says_why_and_leaves_stocks_bits(environment, reason, jobs, stock):
    run = run_jobs({"abort": jobs["abort"]}, PLUGIN, **environment)
    assert reason in run.logs[""]
    assert np.array_equal(run.rows["abort/after"], stock.rows["abort/after"])


def test_preloading_reaches_a_host_that_loads_llama_cpp_locally(jobs, plugged):
    run = run_jobs({"abort": jobs["abort"]}, LD_PRELOAD=PLUGIN)
    assert "".join(run.logs.values()).count("is at work") == 1
    assert np.array_equal(run.rows["abort/after"], plugged.rows["abort/after"])


def test_unasked_it_says_only_that_it_is_at_work(jobs, plugged):
    run = run_jobs({"abort": jobs["abort"]}, PLUGIN, FUSENORM_LLAMA_VERBOSE="")
    (line,) = re.findall(r"^fusenorm.*", "".join(run.logs.values()), re.M)
    assert "is at work" in line
    assert "leaves" not in line
    assert np.array_equal(run.rows["abort/after"], plugged.rows["abort/after"])
