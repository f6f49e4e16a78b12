"""accelerate in sentence-transformers and in pipelines, against the same model without it."""

import fusenorm.torch
import numpy as np
import pytest
import torch
from fusenorm import _native
from published import LARGE, SMALL


def answers(result):
    """What a pipeline decided, without its scores."""
    if isinstance(result, dict):
        return {key: value for key, value in result.items() if key != "score"}
    return [answers(each) for each in result]


@pytest.mark.parametrize(
    "load",
    [
        pytest.param(load, id=f"{size}-{name}")
        for size, loads in (("small", SMALL), ("large", LARGE))
        for name, load in loads.items()
    ],
)
def test_a_published_model_gives_its_own_answers(load):
    model, run = load()
    result = run()
    for weights in (None, "q8_0"):
        fusenorm.torch.accelerate(model, weights)
        ours = run()
        if isinstance(result, np.ndarray):
            print(f"\n{load.__name__}, {weights}: off by {abs(ours - result).max():.2g} at most")
            share = 1e-4 if weights is None else 0.05
            np.testing.assert_allclose(ours, result, atol=share * abs(result).max())
            assert not np.array_equal(ours, result)
        elif isinstance(result, torch.Tensor):  # Greedy text soon follows any rounding elsewhere.
            assert torch.equal(ours[:, :2], result[:, :2]) if weights else torch.equal(ours, result)
        else:
            assert answers(ours) == answers(result)


def test_small_sentences_skip_their_padding_unless_their_tokens_are_wanted(monkeypatch):
    model, skipped, real = SMALL["minilm"]()[0], [], _native.run_programs
    texts = ["One.", "A much longer sentence than that."]
    theirs = model.encode(texts, output_value=None)[0]["token_embeddings"]
    fusenorm.torch.accelerate(model)
    monkeypatch.setattr(
        _native, "run_programs", lambda *a: skipped.append(a[3] is not None) or real(*a)
    )
    torch.testing.assert_close(
        model.encode(texts, output_value=None)[0]["token_embeddings"], theirs, atol=1e-4, rtol=0
    )
    assert not any(skipped)
    model.encode(texts)
    assert any(skipped)
