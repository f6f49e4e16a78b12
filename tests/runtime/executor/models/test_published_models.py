"""The fusenorm command on three published models, against transformers in float32."""

import os
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

DECODERS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ["*config.json", "model.safetensors", "tokenizer.json", "vocab.*", "merges.txt"]
TEXT = (
    "A tide mill stores the sea behind a wall. Twice a day the rising water pushes open a gate and"
    " fills a shallow pond, and when the tide turns, the weight of that same water swings the gate"
    " shut. Some three hours later, once the wheel stands clear of the estuary, the miller lifts a"
    " sluice and the pond drains through it, turning the stones for about five hours. Because high"
    " water comes roughly 50 minutes later each day, the work drifts around the clock: noon one"
    " week, midnight the next. Drought never stopped such a mill, and frost seldom did. Its real"
    " weakness, as every owner learned sooner or later, was that"
)


def fusenorm(command, case, *options):
    ids = ",".join(map(str, case.ids[0].tolist()))
    line = [os.environ["FUSENORM_COMMAND"], command, case.folder, "--ids", ids, *options]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module", params=[*DECODERS, ENCODER])
def case(request, tmp_path_factory):
    folder = snapshot_download(request.param, allow_patterns=FILES)
    auto = transformers.AutoModel if request.param == ENCODER else transformers.AutoModelForCausalLM
    case = SimpleNamespace(
        name=request.param,
        folder=folder,
        model=auto.from_pretrained(folder, dtype=torch.float32),
        ids=transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids,
        output=tmp_path_factory.mktemp("run") / "out.npy",
    )
    assert case.ids.shape[1] >= 100
    fusenorm("run", case, "-o", case.output, "--threads", "2")
    return case


def test_output_is_within_1e_4_of_the_largest(case):
    with torch.inference_mode():
        expected = case.model(case.ids)[0][0].numpy()
    output = np.load(case.output)
    assert (output.shape, output.dtype) == (expected.shape, np.float32)
    error = np.abs(output - expected).max() / np.abs(expected).max()
    print(f"\n{case.name}: {len(output)} tokens, error {error:.1e} of the largest output")
    assert error <= 1e-4


def test_q8_0_stays_close_on_real_text(case, tmp_path):
    fusenorm("run", case, "-o", tmp_path / "out.npy", "--weights", "q8_0")
    exact, output = (torch.tensor(np.load(p)).double() for p in (case.output, tmp_path / "out.npy"))
    if case.name == ENCODER:
        cosine = torch.cosine_similarity(exact.mean(0), output.mean(0), 0)
        print(f"\n{case.name}: cosine {cosine:.5f}")
        assert 0.999 <= cosine < 1 - 1e-6
    else:
        exact, output = exact.log_softmax(-1), output.log_softmax(-1)
        divergence = (exact.exp() * (exact - output)).sum(-1).mean()
        print(f"\n{case.name}: mean KL divergence {divergence:.4f}")
        assert 1e-6 < divergence < (0.008 if "SmolLM2" in case.name else 0.1)


@pytest.mark.parametrize("option", ["--no-fuse", "--threads=1"])
def test_bits_do_not_depend_on_fusion_or_threads(case, option, tmp_path):
    fusenorm("run", case, "-o", tmp_path / "out.npy", option)
    bits, expected = (np.load(path).view(np.uint32) for path in (tmp_path / "out.npy", case.output))
    assert np.array_equal(bits, expected)


@pytest.mark.parametrize("case", DECODERS, indirect=True)
def test_generate_gives_32_greedy_tokens(case):
    mask = torch.ones_like(case.ids)
    tokens = case.model.generate(case.ids, attention_mask=mask, max_new_tokens=32, do_sample=False)
    expected = tokens[0, case.ids.shape[1] :].tolist()
    assert len(expected) == 32
    assert fusenorm("generate", case, "-n", "32") == ",".join(map(str, expected)) + "\n"
