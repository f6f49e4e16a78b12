"""accelerate in sentence-transformers and in pipelines, against the same model without it."""

import fusenorm.torch
import numpy as np
import pytest
import torch
from fusenorm.torch._blocks import Blocks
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
def test_a_published_model_gives_its_own_answers(load, monkeypatch):
    model, run = load()
    calls, real = [], Blocks.__call__
    monkeypatch.setattr(Blocks, "__call__", lambda *a: calls.append(1) or real(*a))
    (stack,) = (
        name for name, what in fusenorm.torch.accelerate(model).swapped.items() if "stack" in what
    )
    fusenorm.torch.unpatch(model)
    states = []
    encoder = model.get_submodule(stack.rpartition(".")[0])
    encoder.register_forward_hook(lambda _, __, output: states.append(output[0].flatten(0, 1)))

    def observe():
        states.clear()
        calls.clear()
        result = run()
        return result, torch.cat(states)

    result, hidden = observe()
    assert not calls
    for weights in (None, "q8_0"):
        fusenorm.torch.accelerate(model, weights)
        our_result, ours = observe()
        assert len(calls) == len(states)
        error = float((ours - hidden).abs().max() / hidden.abs().max())
        cosine = float(torch.cosine_similarity(ours, hidden).mean())
        print(f"\n{load.__name__}, {weights}: error {error:.2g}, mean cosine {cosine:.5f}")
        assert error < 1e-4 if weights is None else 0.99 < cosine < 1
        if isinstance(result, np.ndarray):
            share = 1e-4 if weights is None else 0.05
            np.testing.assert_allclose(our_result, result, atol=share * abs(result).max())
        else:
            assert answers(our_result) == answers(result)
