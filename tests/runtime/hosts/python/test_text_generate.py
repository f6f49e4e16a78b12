"""TextModel.generate on tiny models: where its text begins and ends, and what it says of that."""

import json
import random
import shutil
from pathlib import Path

import pytest
from fusenorm import Session
from fusenorm.text import TextModel
from fusenorm.text._pieces import pieces
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import TokenizersBackend

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FIXTURES = Path(__file__).parents[3] / "fixtures"
BYTES = [f"<0x{byte:02X}>" for byte in b"\n\xe4\xb8\xad\xef\xbf\xbd"]
WORDS = ["a", "b", "c", "d", "▁e", *BYTES, "<s>"]


def tiny(folder, fixture="llama", **config):
    """A fixture with a byte-fallback tokenizer, and no end token unless `config` has one."""
    shutil.copy(FIXTURES / fixture / "model.safetensors", folder)
    settings = json.loads((FIXTURES / fixture / "config.json").read_text())
    settings.get("text_config", {}).update(config.pop("text_config", {}))
    (folder / "config.json").write_text(json.dumps({**settings, "eos_token_id": None, **config}))
    words = WORDS + [f"w{i}" for i in range(len(WORDS), 37)]
    tokenizer = Tokenizer(models.BPE({w: i for i, w in enumerate(words)}, [], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(left=1, content=" "),
        ]
    )
    TokenizersBackend(tokenizer_object=tokenizer, bos_token="<s>").save_pretrained(folder)
    return TextModel(folder)


@pytest.mark.parametrize(
    ("prompt", "emitted", "expected"),
    [
        ("a", "b <0x0A> <0xE4> c d", ["b", "\n", "\ufffdc", "d"]),
        ("a\ufffd", "b c", ["b", "c"]),
        ("a\ufffd", "<0xE4> c", ["\ufffdc"]),
        ("a\ufffd", "▁e", [" e"]),
        ("中", "<0xE4> <0xB8> <0xAD> <0xE4>", ["中", "\ufffd"]),
        ("a", "b <0xEF> <0xBF> <0xBD>", ["b", "\ufffd"]),
        ("a", "▁e <s> ▁e", [" e", " e"]),
    ],
)
def test_the_text_is_the_continuation_alone_and_whole(
    tmp_path, monkeypatch, prompt, emitted, expected
):
    monkeypatch.setattr(Session, "generate", lambda *_, **__: map(WORDS.index, emitted.split()))
    assert list(tiny(tmp_path).generate(prompt, 8)) == expected


def test_any_bytes_come_out_as_the_tokenizer_decodes_them_at_once():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    rng, common = random.Random(1), tokenizer.encode("a 中😀\ufffd").ids
    for _ in range(2000):
        prompt = tokenizer.encode(rng.choice(["a", "中", "a\ufffd"])).ids
        tokens = rng.choices(common, k=rng.randrange(9))
        assert "".join(pieces(tokenizer.decode, prompt, tokens)) == tokenizer.decode(tokens)


def test_a_full_context_is_reported_only_when_it_cuts_the_text_short(tmp_path):
    model = tiny(tmp_path, "gpt2")
    limit = model.model.info.max_positions
    prompt = "a" * (limit - 4)
    five = list(model.generate(prompt, 5))
    with pytest.warns(UserWarning, match=f"after 5 of 100 tokens: .* context of {limit} is full"):
        assert list(model.generate(prompt, 100)) == five


def test_an_end_token_of_text_config_stops_it(tmp_path):
    fixture = "variants/gemma3.multimodal"
    first = next(tiny(tmp_path, fixture).model.session().generate([3], 1))
    (tmp_path / "ends").mkdir()
    model = tiny(tmp_path / "ends", fixture, text_config={"eos_token_id": first})
    with pytest.warns(UserWarning, match="ended without a word$"):
        assert list(model.generate("d", 4)) == []


def test_what_cannot_be_generated_is_refused(tmp_path):
    model = tiny(tmp_path)
    with pytest.raises(ValueError, match="the prompt has no tokens"):
        next(model.generate(""))
    with pytest.raises(ValueError, match="has no chat template"):
        next(model.generate("a", chat=True))
    (tmp_path / "chat_template.jinja").write_text("{{ raise_exception('no system turn') }}")
    with pytest.raises(ValueError, match=r"chat template .* no system turn"):
        next(TextModel(tmp_path).generate("a", chat=True))
