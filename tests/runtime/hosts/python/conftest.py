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
