"""TextModel.embed against sentence-transformers, on tiny folders that it saved."""

import json
import shutil
import string

import numpy as np
import pytest
import torch
import transformers
from fusenorm.text import TextModel
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Normalize,
    Pooling,
    Transformer,
)

pytestmark = pytest.mark.filterwarnings("ignore:text . was cut")
HIDDEN = 16
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_letters]
VOCABULARY += [f"##{letter}" for letter in string.ascii_letters]
TEXTS = ["A Cat sits", "", " two [SEP] Parts ", "Ünï 中文", "a Long text " * 9]
PROMPT = {"prompts": {"q": "Query "}, "default_prompt_name": "q"}
POOLER = {"text": {"method": "forward", "method_output_name": "pooler_output"}}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=HIDDEN,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=32,
        initializer_range=0.5,
    )
    transformers.BertModel(config).save_pretrained(folder)
    words = {word: i for i, word in enumerate(VOCABULARY)}
    transformers.BertTokenizer(words, do_lower_case=False).save_pretrained(folder)
    return folder


@pytest.fixture
def save(bert, tmp_path):
    def save(encoder=None, pooling=None, after=(), **model):
        stages = [Transformer(str(bert), **encoder or {}), Pooling(HIDDEN, **pooling or {}), *after]
        saved = SentenceTransformer(modules=stages, device="cpu", **model)
        saved.save(str(tmp_path), create_model_card=False)
        return tmp_path

    return save


def update(path, **settings):
    path.write_text(json.dumps({**json.loads(path.read_text()), **settings}))


def assert_same(folder):
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    model = TextModel(folder)
    np.testing.assert_allclose(model.embed(TEXTS), expected, rtol=0, atol=2e-5, strict=True)
    assert model.embed([]).shape == (0, expected.shape[1])


@pytest.mark.parametrize(
    "options",
    [
        {},
        PROMPT,
        {"prompts": {"q": "unused "}, "similarity_fn_name": "dot"},
        {"truncate_dim": 5},
        {"truncate_dim": 99},
        {"truncate_dim": 5, "after": [Normalize()]},
        {"pooling": {"pooling_mode": "cls"}},
        {"pooling": {"pooling_mode": ["max"]}},
        {"pooling": {"include_prompt": False}},
        {"encoder": {"max_seq_length": 7}},
        {"encoder": {"do_lower_case": True}},
        {"encoder": {"unpad_inputs": False}},
        {"encoder": {"query_length": 4, "document_length": 5}},
        {"encoder": {"processor_kwargs": {"truncation_side": "left"}}},
    ],
    ids=str,
)
def test_a_saved_option_is_followed(save, options):
    assert_same(save(**options))


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"after": [Dense(HIDDEN, 4)]}, "Dense"),
        ({"after": [Normalize("token_embeddings")]}, "module_input_name"),
        ({"pooling": {"pooling_mode": "lasttoken"}}, "lasttoken"),
        ({"pooling": {"pooling_mode": "weightedmean"}}, "weightedmean"),
        ({"pooling": {"pooling_mode": "mean_sqrt_len_tokens"}}, "mean_sqrt_len_tokens"),
        ({"pooling": {"pooling_mode": ["cls", "mean"]}}, r"cls\+mean"),
        ({"pooling": {"include_prompt": False}, **PROMPT}, "include_prompt"),
        ({"encoder": {"processing_kwargs": {"text": {"max_length": 4}}}}, "processing_kwargs"),
        ({"encoder": {"transformer_task": "fill-mask"}}, "transformer_task"),
        (
            {"encoder": {"modality_config": POOLER, "module_output_name": "sentence_embedding"}},
            "modality_config",
        ),
    ],
)
def test_a_saved_option_is_refused_by_name(save, options, name):
    with pytest.raises(NotImplementedError, match=rf"{name}.*fusenorm\.torch\.accelerate"):
        TextModel(save(**options)).embed(TEXTS)


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("tokenizer_config.json", {"do_lower_case": True}),
        ("tokenizer_config.json", {"strip_accents": True, "tokenize_chinese_chars": False}),
        ("tokenizer_config.json", {"split_special_tokens": True, "model_max_length": 12}),
        ("sentence_bert_config.json", {"do_lower_case": True, "max_seq_length": 12}),
        ("sentence_bert_config.json", {"tokenizer_args": {}}),
    ],
    ids=str,
)
def test_an_edited_setting_is_followed(save, file, settings):
    folder = save()
    update(folder / file, **settings)
    assert_same(folder)


@pytest.mark.parametrize(
    "file",
    [
        "config_sentence_transformers.json",
        "sentence_bert_config.json",
        "1_Pooling/config.json",
        "2_Normalize/config.json",
    ],
)
def test_an_unknown_key_is_refused_by_name(save, file):
    folder = save(after=[Normalize()])
    update(folder / file, novelty=False)
    with pytest.raises(NotImplementedError, match=f"{file} sets novelty"):
        TextModel(folder).embed(TEXTS)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"novelty": 1}, NotImplementedError, "modules.json sets novelty"),
        ({"type": "custom.Pooling"}, NotImplementedError, "custom.Pooling"),
        ({"type": None}, OSError, "needs a type"),
        ({"path": "../other"}, OSError, "outside"),
        ({"path": "absent"}, OSError, "absent/config.json is missing"),
    ],
)
def test_a_strange_stage_is_refused(save, change, error, message):
    path = save() / "modules.json"
    encoder, pooling = json.loads(path.read_text())
    path.write_text(json.dumps([encoder, {**pooling, **change}]))
    with pytest.raises(error, match=message):
        TextModel(path.parent).embed(TEXTS)


def test_a_plain_encoder_gives_the_mean(bert):
    assert_same(bert)


def test_an_old_folder_with_vocab_txt_in_a_subfolder_loads(save, bert):
    folder = save()
    inner = folder / "0_Transformer"
    inner.mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer_config.json"):
        shutil.move(folder / name, inner)
    for name in ("tokenizer.json", "sentence_bert_config.json"):
        (folder / name).unlink()
    (inner / "vocab.txt").write_text("\n".join(VOCABULARY))
    (inner / "sentence_distilbert_config.json").write_text('{"max_seq_length": 9}')
    pooling = {"word_embedding_dimension": HIDDEN, "pooling_mode_max_tokens": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    modules = json.loads((folder / "modules.json").read_text())
    modules[0].update(path=inner.name, type="sentence_transformers.models.Transformer")
    (folder / "modules.json").write_text(json.dumps(modules))
    assert_same(folder)


@pytest.mark.parametrize("file", ["modules.json", "tokenizer.json"])
def test_a_file_that_is_missing_is_named(save, file):
    folder = save()
    (folder / file).unlink()
    with pytest.raises(OSError, match=file):
        TextModel(folder).embed(TEXTS)
