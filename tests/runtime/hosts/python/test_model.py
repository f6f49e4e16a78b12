"""Models and sessions against the fixtures, whose outputs transformers computed in float64."""

import json
import shutil
import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fusenorm
import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

FIXTURES = Path(__file__).parents[3] / "fixtures"


def load(name):
    return fusenorm.Model.load(FIXTURES / name), np.load(FIXTURES / name / "input_ids.npy").ravel()


@pytest.mark.parametrize("name", ["gpt2", "bert", "llama", "qwen3", "gemma3"])
def test_forward_matches_transformers_each_time(name):
    model, ids = load(name)
    output = model.forward(ids)
    assert_allclose(output, np.load(FIXTURES / name / "expected.npy"), rtol=0, atol=1e-4)
    assert_array_equal(model.forward(ids.tolist()), output, strict=True)
    assert_array_equal(model.forward(ids[::-1].astype(">u2")[::-1]), output)
    assert torch.equal(model.forward(torch.tensor(ids)), torch.tensor(output))
    assert_array_equal(model.forward([ids[::-1], ids]), [model.forward(ids[::-1]), output])


def test_a_session_continues_its_sequence_until_reset():
    model, ids = load("llama")
    whole, session = model.forward(ids), model.session(len(ids), profile=True)
    assert_array_equal(session.forward(ids[:3]), whole[:3])
    with pytest.raises(fusenorm.ContextFullError):
        session.forward(ids)
    assert (session.position, session.context) == (3, len(ids))
    assert_array_equal(session.forward(ids[3:], last_only=True), whole[-1], strict=True)
    assert session.profile()["add_norm"] > 0
    session.reset()
    assert_array_equal(session.forward(ids), whole)


def test_generate_gives_transformers_greedy_tokens():
    model, ids = load("gpt2")
    greedy = np.load(FIXTURES / "gpt2/greedy.npy").tolist()
    assert list(model.session().generate(ids, len(greedy))) == greedy
    assert list(model.session().generate(ids, 9, stop={greedy[0]})) == greedy[:1]


def test_an_encoder_takes_lengths_and_token_types():
    model, ids = load("bert")
    apart = np.concatenate([model.forward(ids[:2]), model.forward(ids[2:])])
    assert_array_equal(model.forward(ids, lengths=[2, len(ids) - 2]), apart)
    assert_array_equal(model.forward(ids, token_types=0 * ids), model.forward(ids))
    assert not np.allclose(model.forward(ids, token_types=0 * ids + 1), model.forward(ids))


def test_threads_share_a_model_and_sessions_outlive_it():
    model, ids = load("llama")
    whole, session = model.forward(ids), model.session()
    with ThreadPoolExecutor(4) as threads:
        assert_array_equal(list(threads.map(model.forward, [ids] * 16)), [whole] * 16)
    del model
    assert_array_equal(session.forward(ids), whole)


@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        ([], ValueError, "ids has shape"),
        ([[1, 2], [3]], ValueError, "lengths="),
        ([1.5], TypeError, "ids has dtype float64"),
        ([-1], ValueError, "-1"),
        ([2**32 + 1], ValueError, "4294967297"),
        ([1, 37], ValueError, "37"),
        ([1] * 41, ValueError, "40"),
    ],
)
def test_bad_ids_are_named(ids, error, message):
    with pytest.raises(error, match=message):
        load("gpt2")[0].forward(ids)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(OSError, match=tmp_path.name):
        fusenorm.Model.load(tmp_path)


def test_generating_no_tokens_still_appends_the_prompt():
    session = load("gpt2")[0].session()
    assert (list(session.generate([1, 2], 0)), session.position) == ([], 2)
    assert (len(list(session.generate([3], 4))), session.position) == (4, 7)


def test_generate_refuses_nan_logits(tmp_path):
    shutil.copy(FIXTURES / "llama/config.json", tmp_path)
    weights = load_file(FIXTURES / "llama/model.safetensors")
    weights["model.norm.weight"][0] = np.nan
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="NaN"):
        next(fusenorm.Model.load(tmp_path).session().generate([1, 2], 4))


def load_with(folder, name, generation=None, without=(), **settings):
    config = json.loads((FIXTURES / name / "config.json").read_text()) | settings
    kept = {key: value for key, value in config.items() if key not in without}
    (folder / "config.json").write_text(json.dumps(kept))
    shutil.copy(FIXTURES / name / "model.safetensors", folder)
    if generation is not None:
        (folder / "generation_config.json").write_text(generation)
    return fusenorm.Model.load(folder)


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])
def test_a_masked_sequence_gives_what_it_would_alone(name):
    model, ids = load(name)
    batch, mask = np.full((4, len(ids) + 4), 99), np.zeros((4, len(ids) + 4), int)
    for row, start in ((0, 0), (2, 4), (3, 1)):
        batch[row, start : start + len(ids)], mask[row, start : start + len(ids)] = ids, 1
    output = model.forward(batch, mask)
    expected = np.tile(np.load(FIXTURES / name / "expected.npy"), (3, 1))
    assert_allclose(output[mask == 1], expected, rtol=0, atol=1e-4)
    assert not output[mask == 0].any()
    assert_array_equal(model.forward(batch[2], mask[2] == 1), output[2], strict=True)
    assert_array_equal(model.forward(batch[1:2], mask[1:2]), output[1:2], strict=True)
    tensors = {"input_ids": batch, "attention_mask": mask, "token_type_ids": 0 * mask}
    tensors = {key: torch.tensor(value) for key, value in tensors.items()}
    assert torch.equal(model.forward(**tensors), torch.tensor(output))


def test_a_tokenizers_batch_of_pairs_matches_transformers():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    batch = tokenizer(["a b c", "b"], ["c a", "a"], padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(FIXTURES / "bert")(**batch)[0]
    expected *= batch["attention_mask"][..., None]
    assert_allclose(load("bert")[0].forward(**batch), expected, rtol=0, atol=1e-4)


def test_an_encoders_batch_is_one_step_with_the_bits_of_its_rows(monkeypatch):
    model, random = load("bert")[0], np.random.default_rng(0)
    batch, types = random.integers(0, 37, (50, 30)), random.integers(0, 3, (50, 30))
    rows = [model.forward(row, token_types=kinds) for row, kinds in zip(batch, types, strict=True)]
    session = model.session()
    steps, forward = [], session.forward
    session.forward = lambda ids, **more: steps.append(len(ids)) or forward(ids, **more)
    monkeypatch.setattr(model, "session", lambda context: session)
    assert_array_equal(model.forward(batch, token_types=types), rows)
    assert steps == [batch.size]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 1, 1], "has shape"),
        ([[1, 0, 1]], "row 0 of attention_mask has a 0 between"),
        ([[0, 0, -np.inf]], "value -inf"),
        ([[1, 1, 2]], "value 2"),
    ],
)
def test_a_bad_mask_is_named(mask, message):
    with pytest.raises(ValueError, match=message):
        load("llama")[0].forward([[1, 2, 3]], mask)


OWN_PAD = {"pad_token_id": 5}
LIKE_GPT2 = {"bos_token_id": 5, "eos_token_id": 5}
PAD_IS_END = {"bos_token_id": 1, "eos_token_id": 5, "pad_token_id": 5}


@pytest.mark.parametrize(
    ("settings", "batch", "refusal"),
    [
        (OWN_PAD, [[1, 2, 3], [1, 2, 5]], "row 1 of ids ends with 5, the pad token"),
        (OWN_PAD, [[5, 2, 3]], "row 0 of ids begins with 5"),
        (OWN_PAD, [[1, 5, 3]], None),
        ({"generation": '{"pad_token_id": 5}'}, [[1, 2, 5]], "ends with 5"),
        (OWN_PAD | {"generation": "{"}, [[1, 2, 5]], "ends with 5"),
        (LIKE_GPT2, [[1, 2, 3], [5, 2, 3]], "row 1 of ids begins with 5"),
        (LIKE_GPT2, [[5, 2, 3], [5, 5, 3]], "row 1 of ids begins with 5"),
        (LIKE_GPT2, [[1, 2, 3], [1, 5, 5]], "row 1 of ids ends with 5"),
        (LIKE_GPT2, [[5, 2, 3], [5, 2, 5]], None),
        (PAD_IS_END, [[1, 2, 3], [1, 2, 5]], "row 1 of ids ends with 5"),
        (PAD_IS_END, [[1, 2, 5], [1, 3, 5]], None),
    ],
)
def test_a_batch_that_looks_padded_needs_a_mask(tmp_path, settings, batch, refusal):
    model = load_with(tmp_path, "llama", **settings)
    rows = [model.forward(row) for row in batch]
    assert_array_equal(model.forward(batch, np.ones_like(batch)), rows)
    if refusal is None:
        assert_array_equal(model.forward(batch), rows)
    else:
        with pytest.raises(ValueError, match=refusal + ".*attention_mask"):
            model.forward(batch)


def test_berts_pad_token_is_0_by_default(tmp_path):
    with pytest.raises(ValueError, match="ends with 0"):
        load_with(tmp_path, "bert", without=["pad_token_id"]).forward([[1, 2], [1, 0]])


def test_end_ids_come_from_either_config_and_do_not_stop_loading(tmp_path):
    assert load("llama")[0].end_ids == ()
    assert load_with(tmp_path, "llama", eos_token_id=2).end_ids == (2,)
    assert load_with(tmp_path, "llama", '{"eos_token_id": [4, 3]}', eos_token_id=2).end_ids == (
        4,
        3,
    )
    model = load_with(tmp_path, "llama", "{")
    with pytest.raises(OSError, match="generation_config"):
        _ = model.end_ids


@pytest.mark.parametrize("ending", ["count", "stop", "abandoned"])
def test_a_second_turn_continues_from_the_whole_history(ending):
    model, ids = load("gpt2")
    greedy = np.load(FIXTURES / "gpt2/greedy.npy").tolist()
    session = model.session()
    turn = session.generate(ids, 1 if ending == "count" else 9, stop=greedy[: ending == "stop"])
    assert ([next(turn)] if ending == "abandoned" else list(turn)) == greedy[:1]
    assert session.position == len(ids) + 1
    assert list(session.generate(greedy[1:3], 4)) == greedy[3:7]
    with pytest.raises(ValueError, match="37"):
        session.forward([37])
    assert_array_equal(session.forward([1, 2]), model.forward([*ids, *greedy[:7], 1, 2])[-2:])


def test_truncate_counts_generated_tokens():
    model, ids = load("llama")
    for dropped in (0, 1, 2, len(ids) + 3):
        session = model.session()
        history = [*ids, *session.generate(ids, 3)]
        session.truncate(kept := len(history) - dropped)
        assert session.position == kept
        assert_array_equal(session.forward([7]), model.forward([*history[:kept], 7])[-1:])
    for position in (-1, 2):
        with pytest.raises(ValueError, match="from 0 to 1"):
            session.truncate(position)


def test_a_generator_does_not_continue_a_sequence_that_changed():
    session = load("llama")[0].session()
    turn = session.generate([1, 2], 4)
    next(turn)
    session.truncate(1)
    with pytest.raises(RuntimeError, match="changed"):
        next(turn)


def test_a_long_step_has_the_bits_of_short_ones():
    model, ids = load("llama")[0], np.arange(1300) ** 2 % 37
    session = model.session(len(ids))
    pieces = np.concatenate([session.forward(piece) for piece in np.split(ids, 13)])
    assert_array_equal(model.forward(ids), pieces)
    assert_array_equal(model.session(len(ids)).forward(ids, last_only=True), pieces[-1])


def test_an_interrupt_is_seen_within_the_step_and_undoes_it():
    model, ids = load("llama")
    session = model.session(50_000)
    history, seen_at = [*ids, *session.generate(ids, 2)], []

    def interrupt(*_):
        if session.position > len(history) and not seen_at:
            seen_at.append(session.position)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    try:
        with pytest.raises(KeyboardInterrupt):
            session.forward(np.ones(40_000, int))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert seen_at[0] < 40_000
    assert session.position == len(history)
    assert_array_equal(session.forward([7]), model.forward([*history, 7])[-1:])


@pytest.mark.parametrize("name", ["gpt2", "bert"])
def test_too_many_tokens_are_refused_before_their_output_is_allocated(name):
    model, ids = load(name)[0], np.ones(200_000, np.int32)
    for call in (model.session(8).forward, model.forward, lambda ids: model.forward(ids[None])):
        tracemalloc.start()
        try:
            with pytest.raises(fusenorm.ContextFullError):
                call(ids)
            assert tracemalloc.get_traced_memory()[1] < ids.nbytes * model.info.output_cols / 2
        finally:
            tracemalloc.stop()


def transformers_greedy(folder, ids, n):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64)
    prompt = torch.tensor([ids])
    made = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=n, do_sample=False
    )
    return made[0, len(ids) :].tolist()


# Left alone, it goes on from 1, 2, 3 with 31, 8, 19, 22, 22, 21, 24, 8.
@pytest.mark.parametrize("in_config", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.8},
        {"repetition_penalty": 0.3},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2, "repetition_penalty": 0.1},
        {"suppress_tokens": [8, 22]},
        {"begin_suppress_tokens": [31]},
        {"eos_token_id": [8, 22], "min_new_tokens": 3},
        {"eos_token_id": [8, 22], "min_length": 7},
    ],
    ids=str,
)
def test_generate_follows_the_folders_settings(settings, in_config, tmp_path):
    if in_config:
        model = load_with(tmp_path, "qwen3", **settings)
    else:
        model = load_with(tmp_path, "qwen3", json.dumps(settings))
    expected = transformers_greedy(tmp_path, [1, 2, 3], 16)
    plain = load("qwen3")[0].session().generate([1, 2, 3], 16, stop=model.end_ids)
    assert expected != list(plain)
    session = model.session()
    session.forward([1, 2, *expected[:5]])
    session.truncate(2)
    assert list(session.generate([3], 16, stop=model.end_ids)) == expected


@pytest.mark.parametrize(
    "settings",
    [{"num_beams": 4}, {"bad_words_ids": [[3]]}, {"stop_strings": "."}, {"token_healing": True}],
    ids=str,
)
def test_generate_refuses_by_name_a_setting_that_it_does_not_follow(settings, tmp_path):
    session = load_with(tmp_path, "qwen3", json.dumps(settings)).session()
    with pytest.raises(
        NotImplementedError, match=f"generation_config.json: {next(iter(settings))}"
    ):
        next(session.generate([1, 2, 3], 4))
    assert session.position == 0
    assert session.forward([1]).shape[0] == 1


NAMED = {"tokenizer_config.json": {"pad_token": "<pad>"}}


@pytest.mark.parametrize(
    "files",
    [
        {
            "tokenizer_config.json": {
                "pad_token": "p",
                "added_tokens_decoder": {"7": {"content": "p"}},
            }
        },
        NAMED
        | {
            "tokenizer.json": {
                "model": {"vocab": []},
                "added_tokens": [{"id": 7, "content": "<pad>"}],
            }
        },
        {"special_tokens_map.json": {"pad_token": {"content": "p"}}, "vocab.json": {"p": 7}},
        NAMED | {"added_tokens.json": {"<pad>": 7}, "tokenizer.json": [1]},
        {"tokenizer.json": {"padding": {"pad_id": 7}}},
    ],
    ids=" ".join,
)
def test_a_pad_token_that_only_the_tokenizer_names_is_refused_too(files, tmp_path):
    batch = [[4, 5, 6], [4, 5, 7]]
    assert load_with(tmp_path, "llama").forward(batch).shape[:2] == (2, 3)
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content), "utf-8-sig")
    with pytest.raises(ValueError, match="row 1 of ids ends with 7, the pad token"):
        fusenorm.Model.load(tmp_path).forward(batch)
