"""python -m fusenorm on published models, against transformers."""

import fcntl
import json
import os
import pty
import shutil
import struct
import subprocess
import sys
import termios
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from fusenorm.text import TextModel, _files

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FIXTURES = Path(__file__).parents[3] / "fixtures"


def command(*arguments, **options):
    line = [sys.executable, "-m", "fusenorm", *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=600, **options)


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
        expected = tokenizer.decode(new, skip_special_tokens=True)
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


def test_chat_answers_as_transformers_and_a_bare_question_points_to_it():
    question = "What is the capital of France?"
    tokenizer = transformers.AutoTokenizer.from_pretrained(DECODER)
    model = transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32)
    ids = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    )
    new = model.generate(**ids, max_new_tokens=9, do_sample=False)[0, ids.input_ids.shape[1] :]
    result = command("generate", DECODER, question, "--chat", "-n", "9")
    assert result.stdout == tokenizer.decode(new, skip_special_tokens=True) + "\n"
    assert "Paris" in result.stdout and "fusenorm:" not in result.stderr
    result = command("generate", DECODER, question)
    assert result.stdout.isspace() and "try --chat" in result.stderr


def test_embed_reads_a_text_a_line_and_draws_a_bar_only_on_a_terminal(encoder, tmp_path):
    texts = ["A cat.", "", "one\u2028line", *(f"text {i}" for i in range(70))]
    expected = encoder.embed(texts)
    folder, file = str(encoder.folder), tmp_path / "texts"
    piped = command("embed", folder, input="\n".join(texts))
    assert piped.stderr == ""

    file.write_bytes("".join(f"{text}\r\n" for text in texts).encode("utf-8-sig"))
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    line = [sys.executable, "-m", "fusenorm", "embed", folder, "-i", file]
    read = subprocess.run(line, stdout=subprocess.PIPE, stderr=terminal, timeout=600, check=True)
    os.close(terminal)
    assert b"73/73" in os.read(screen, 4096)
    os.close(screen)
    for result in (piped, read):
        vectors = [json.loads(line) for line in result.stdout.splitlines()]
        np.testing.assert_array_equal(np.float32(vectors), expected)

    file.write_bytes("a\ncafé\n".encode("latin-1"))
    result = command("embed", folder, "-i", file)
    assert result.stdout == "" and f"line 2 of {file} is not valid UTF-8" in result.stderr


def test_text_model_runs_where_torch_cannot_be_imported(encoder):
    program = f"""import sys
sys.modules["torch"] = None
from fusenorm.text import TextModel
print(TextModel({ENCODER!r}).embed(["A cat."])[0].tolist())"""
    output = subprocess.check_output([sys.executable, "-c", program], timeout=600)
    np.testing.assert_array_equal(json.loads(output), encoder.embed(["A cat."])[0])


def test_the_command_leaves_an_installed_torch_unimported(encoder):
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    result = command("embed", encoder.folder, "--threads", "1", "a", env=environment)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "tokenizers" in modules and "torch._C" not in modules


@pytest.fixture
def offline_cache(encoder, tmp_path, monkeypatch):
    """The encoder's part of a cache of its own, with the network off."""
    source = encoder.folder.parents[1]
    copy = tmp_path / source.name
    shutil.copytree(source, copy, copy_function=os.symlink, ignore=shutil.ignore_patterns("trees"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return copy


@pytest.mark.parametrize("listed", [True, False])
def test_offline_gives_the_same_vector_or_names_the_missing_file(encoder, offline_cache, listed):
    commit = encoder.folder.name
    if listed:
        shutil.copytree(encoder.folder.parents[1] / "trees", offline_cache / "trees")
    else:  # As sentence-transformers leaves it.
        for name in ("added_tokens.json", "2_Normalize/config.json"):
            mark = offline_cache / ".no_exist" / commit / name
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
    expected = encoder.embed(["A cat."])
    np.testing.assert_array_equal(TextModel(ENCODER).embed(["A cat."]), expected)
    for name in (
        "modules.json",
        "1_Pooling/config.json",
        "config_sentence_transformers.json",
        "sentence_bert_config.json",
        "tokenizer_config.json",
        "tokenizer.json",
    ):
        path = offline_cache / "snapshots" / commit / name
        path.rename(offline_cache / "aside")
        with pytest.raises(OSError, match=name):
            TextModel(ENCODER).embed(["A cat."])
        (offline_cache / "aside").rename(path)


def test_a_revision_chooses_every_file(encoder, offline_cache):
    commit = "1" * 40
    other = offline_cache / "snapshots" / commit
    shutil.copytree(encoder.folder, other, copy_function=os.symlink)
    (other / "2_Normalize").mkdir(exist_ok=True)
    for name, content in {
        "config_sentence_transformers.json": {"truncate_dim": 5},
        "tokenizer_config.json": {"do_lower_case": False},
        "added_tokens.json": {},
        "2_Normalize/config.json": {},
    }.items():
        (other / name).unlink(missing_ok=True)
        (other / name).write_text(json.dumps(content))
    (offline_cache / "refs/other").write_text(commit)
    for revision in ("other", commit):
        model = TextModel(ENCODER, revision=revision)
        assert model.embed(["a"]).shape == (1, 5) and model.tokenizer.tokenize("A") == ["[UNK]"]
    with pytest.raises(ValueError, match="only a Hugging Face name takes a revision"):
        TextModel(encoder.folder, revision="main")


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(tmp_path, monkeypatch):
    listing = [SimpleNamespace(path=name) for name in ("config.json", "model.safetensors")]
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mamba"}))
    monkeypatch.setattr(_files, "snapshot_download", lambda *_, **__: tmp_path)
    monkeypatch.setattr(_files, "get_cached_repo_tree", lambda *_, **__: listing)
    monkeypatch.setattr(_files, "hf_hub_download", lambda _, file, **__: pytest.fail(file))
    with pytest.raises(NotImplementedError, match=r"mamba.*fusenorm\.torch\.accelerate"):
        TextModel("owner/name")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "./absent", "a"], "./absent is not a folder"),
        (["generate", str(FIXTURES / "llama"), "a"], "tokenizer.json"),
        (["generate", ENCODER, "a"], "is an encoder"),
        (["embed", ENCODER, "-i", "./absent"], "absent"),
        (["embed", DECODER, "a"], "is a decoder"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(arguments, message):
    result = command(*arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr and "Traceback" not in result.stderr
