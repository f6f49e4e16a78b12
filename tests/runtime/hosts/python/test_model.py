"""Models and sessions against the fixtures, whose outputs transformers computed in float64."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fusenorm
import numpy as np
import pytest
import torch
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
    assert (len(list(session.generate([3], 4))), session.position) == (4, 6)


def test_generate_refuses_nan_logits(tmp_path):
    shutil.copy(FIXTURES / "llama/config.json", tmp_path)
    weights = load_file(FIXTURES / "llama/model.safetensors")
    weights["model.norm.weight"][0] = np.nan
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="NaN"):
        next(fusenorm.Model.load(tmp_path).session().generate([1, 2], 4))
