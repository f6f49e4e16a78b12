"""python -m fusenorm on published models, against transformers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from fusenorm.text import TextModel
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FIXTURES = Path(__file__).parents[3] / "fixtures"


def command(*arguments):
    line = [sys.executable, "-m", "fusenorm", *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def encoder():
    return TextModel(ENCODER)


def test_generate_streams_transformers_greedy_text_and_stops_at_its_end():
    tokenizer = transformers.AutoTokenizer.from_pretrained(DECODER)
    model = transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32)
    chat = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello! How can I help you"
    for prompt, n, ends in [("日本語: こんにちは 😀 こんにちは", 8, False), (chat, 10, True)]:
        ids = tokenizer(prompt, return_tensors="pt")
        new = model.generate(**ids, max_new_tokens=n, do_sample=False)[0, ids.input_ids.shape[1] :]
        assert (len(new) < n) == ends
        expected = tokenizer.decode(new, skip_special_tokens=True).rstrip("\ufffd")
        assert command("generate", DECODER, prompt, "-n", str(n)).stdout == expected + "\n"
    assert len(list(TextModel(DECODER).generate("One, two, three", 5))) == 5


def test_embed_prints_unit_means_of_transformers_hidden_states(encoder):
    texts = ["A cat sits.", "", "Ünïcode 😀 " * 50, "long " * 300]
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER)
    batch = tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
    with torch.no_grad():
        hidden = transformers.AutoModel.from_pretrained(ENCODER)(**batch).last_hidden_state
    expected = torch.nn.functional.normalize((hidden * batch.attention_mask[..., None]).sum(1))

    result = command("embed", str(encoder.folder), *texts)
    vectors = [json.loads(line) for line in result.stdout.splitlines()]
    np.testing.assert_allclose(vectors, expected, rtol=0, atol=1e-5)
    assert result.stderr == "fusenorm: text 4 was cut to 256 tokens\n"


def test_the_folder_chooses_the_pooling_or_is_refused(encoder, tmp_path):
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        (tmp_path / name).symlink_to(encoder.folder / name)
    model = TextModel(tmp_path)
    hidden = model.model.forward(model.tokenizer.encode("a text").ids)
    np.testing.assert_array_equal(model.embed(["a text"])[0], hidden.mean(0))

    def embed_with(stage, config):
        (tmp_path / "stage").mkdir(exist_ok=True)
        (tmp_path / "stage/config.json").write_text(json.dumps(config))
        (tmp_path / "modules.json").write_text(json.dumps([{"type": stage, "path": "stage"}]))
        return model.embed(["a text"])[0]

    np.testing.assert_array_equal(
        embed_with("Pooling", {"pooling_mode_cls_token": True}), hidden[0]
    )
    np.testing.assert_array_equal(embed_with("Pooling", {"pooling_mode": "max"}), hidden.max(0))
    with pytest.raises(NotImplementedError, match="lasttoken"):
        embed_with("Pooling", {"pooling_mode_lasttoken": True})
    with pytest.raises(NotImplementedError, match="Dense"):
        embed_with("sentence_transformers.models.Dense", {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "./absent", "a"], "./absent is not a folder"),
        (["generate", str(FIXTURES / "llama"), "a"], "tokenizer.json"),
        (["generate", ENCODER, "a"], "is an encoder"),
        (["generate", DECODER, ""], "the prompt has no tokens"),
        (["embed", DECODER, "a"], "is a decoder"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(arguments, message):
    result = command(*arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr and "Traceback" not in result.stderr


def folder_with(folder, model, tokenizer, **files):
    for path in (model / "config.json", model / "model.safetensors", tokenizer / "tokenizer.json"):
        (folder / path.name).symlink_to(path)
    write(folder, **files)
    return TextModel(folder)


def write(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").unlink(missing_ok=True)
        (folder / f"{name}.json").write_text(json.dumps(content))


def test_embed_applies_the_default_prompt_and_the_tokenizers_limit(encoder, tmp_path):
    model = folder_with(tmp_path, encoder.folder, encoder.folder)
    expected = model.embed(["query: a cat"])
    prompts = {"prompts": {"q": "query: "}, "default_prompt_name": "q"}
    write(tmp_path, config_sentence_transformers=prompts, tokenizer_config={"model_max_length": 6})
    with pytest.warns(UserWarning, match="cut to 6 tokens"):
        np.testing.assert_array_equal(model.embed(["a cat sits"]), expected)
    write(tmp_path, modules=[{"path": ""}])
    with pytest.raises(OSError, match="needs a type"):
        model.embed(["a"])


def test_generate_stops_at_an_end_token_of_text_config(tmp_path):
    words = WordLevel({f"w{i}": i for i in range(37)}, "w0")
    (tmp_path / "words").mkdir()
    Tokenizer(words).save(str(tmp_path / "words/tokenizer.json"))
    model = folder_with(tmp_path, FIXTURES / "variants/gemma3.multimodal", tmp_path / "words")
    assert len(list(model.generate("w3", 4))) == 4
    config = json.loads((tmp_path / "config.json").read_text())
    config["text_config"]["eos_token_id"] = next(model.model.session().generate([3], 1))
    write(tmp_path, config=config)
    assert list(model.generate("w3", 4)) == []


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(tmp_path, monkeypatch):
    def download(name, allow_patterns):
        assert not any("safetensors" in pattern for pattern in allow_patterns)
        return tmp_path

    write(tmp_path, config={"model_type": "mamba"})
    monkeypatch.setattr("fusenorm.text.snapshot_download", download)
    with pytest.raises(NotImplementedError, match="mamba"):
        TextModel("owner/name")
