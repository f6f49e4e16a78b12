import importlib

import pytest
from fusenorm import _native


@pytest.fixture
def calls(monkeypatch):
    """Grows by one whenever the norms' forward kernels run."""
    seen = []
    for name in ("norm", "channel_norm"):
        real = getattr(_native, name)
        monkeypatch.setattr(_native, name, lambda *a, real=real: seen.append(real(*a)))
    node = importlib.import_module("fusenorm.torch._autograd")._Norm
    forward = staticmethod(lambda *a: seen.append(None) or _native.node_forward(*a))
    monkeypatch.setattr(node, "forward", forward)
    return seen


@pytest.fixture
def runs(monkeypatch):
    """For each of accelerate's native calls that succeeds: its programs, and its tokens."""
    from fusenorm import _native

    seen, real = [], _native.run_programs

    def counted(calls, x, y, kept):
        if done := real(calls, x, y, kept):
            seen.append((len(calls), x.shape[:2].numel() if kept is None else int(kept.sum())))
        return done

    monkeypatch.setattr(_native, "run_programs", counted)
    return seen
