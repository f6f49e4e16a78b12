"""Notices what has happened to some layers since their weights were packed."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

# torch counts no write that goes through `.data` or NumPy, so those are looked for. Reading every
# weight takes about as long as running a few dozen tokens.
_SAMPLES = 128  # Of each matrix, at each call.
_TOKENS_BETWEEN_SUMS = 1024
_BYTES_ALWAYS_SUMMED = 4 << 20


def is_hooked(modules: Iterable[nn.Module]) -> bool:
    """Whether running them would call a hook that does anything."""
    if torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks:
        return True
    return any(
        module._forward_pre_hooks
        or (module._forward_hooks and not all(map(_is_idle, module._forward_hooks.values())))
        for module in modules
    )


def _is_idle(hook: Any) -> bool:
    """transformers collects each layer's outputs by hooks, which it never removes."""
    if getattr(hook, "__module__", None) != "transformers.utils.output_capturing":
        return False
    collector = hook.__globals__.get("_active_collector")
    return collector is not None and not collector.get()


class Watch:
    def __init__(self, layers: nn.Module) -> None:
        self.modules = [module for layer in layers.children() for module in layer.modules()]
        self.parameters = list(layers.parameters())
        self._layers = layers
        self._configs: list[Any] = list(
            {id(m.config): m.config for m in self.modules if "config" in vars(m)}.values()
        )
        # As they will be when the blocks may run.
        self._attributes = [vars(module) | {"training": False} for module in self.modules]
        self._members = [dict(each) for each in self._member_dicts()]
        self._marks = self._read_marks()
        self._sampled: list[Tensor] = []

    def remember_values(self) -> None:
        """For float32 weights on the CPU."""
        values = [each.detach() for each in self.parameters]
        self._sampled = [_sample(each) for each in values]
        self._matrices = [each for each in values if each.dim() == 2]
        widest = max(each.shape[1] for each in self._matrices)
        generator = torch.Generator().manual_seed(0)
        self._factors = 1 + torch.rand(
            widest, generator=generator, dtype=torch.float32, device="cpu"
        )
        self._samples, self._sums = torch.cat(self._sampled), self._read_sums()
        self._small = sum(each.nbytes for each in values) <= _BYTES_ALWAYS_SUMMED
        self._tokens = 0

    def changed(self, layers: nn.Module, tokens: int) -> bool:
        """Before a call of that many tokens."""
        try:
            # Lists and dicts compare their entries by identity first, so this runs no Python.
            same = (
                layers is self._layers
                and self._member_dicts() == self._members
                and list(map(vars, self.modules)) == self._attributes
            )
        except RuntimeError:  # One tensor has replaced another, and the two have no one truth.
            return True
        return not same or self._read_marks() != self._marks or self._values_changed(tokens)

    def _values_changed(self, tokens: int) -> bool:
        if not self._sampled:
            return False
        if not torch.equal(torch.cat(self._sampled), self._samples):
            return True
        self._tokens += tokens
        if self._tokens < _TOKENS_BETWEEN_SUMS and not self._small:
            return False
        # The order of a sum, and so its last bits, may change with the threads.
        if not (self._read_sums() - self._sums).abs().max() <= 2e-6 * self._sums.abs().max():
            return True
        self._tokens = 0
        return False

    def _member_dicts(self) -> list[Any]:
        modules = self.modules
        return [
            self._layers._modules,
            *[m._modules for m in modules],
            *[m._parameters for m in modules],
        ]

    def _read_marks(self) -> list[Any]:
        return [
            [type(module).forward for module in self.modules],
            [config._attn_implementation for config in self._configs],
            [
                (p.data_ptr(), 0 if p.is_inference() else p._version)
                for p in self.parameters
                if type(p) in (nn.Parameter, Tensor)
            ],
        ]

    def _read_sums(self) -> Tensor:
        """Of each row, with a factor for each column, so that values that swap places show too."""
        with torch.autocast("cpu", enabled=False):
            return torch.cat([each @ self._factors[: each.shape[1]] for each in self._matrices])


def _sample(values: Tensor) -> Tensor:
    """A view of values from all over a vector or matrix, even one that is stored transposed."""
    if values.dim() == 1:
        return values
    step = values.numel() // _SAMPLES | 1
    while math.gcd(step, values.numel()) != 1:
        step += 2
    return values.as_strided(((values.numel() - 1) // step + 1,), (step,))
