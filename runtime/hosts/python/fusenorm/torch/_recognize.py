"""Finds out whether a module computes an RMSNorm that the kernels have, by running it."""

import inspect
import itertools
import threading
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from ._originals import methods_of

_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_SCALARS = (bool, int, float, str, tuple, torch.dtype, type(None))
_BASE = set(vars(nn.Module()))  # What every module has.

Rounding = Literal["never", "to x", "to weight"]
"""Of the normalized value, before the weight applies."""


class Form(NamedTuple):
    eps: str
    """The attribute's name."""
    weighted: bool
    offset: float
    keeps_layout: bool
    """Whether the result is laid out like the input, as that of elementwise operators is."""
    types: tuple[tuple[torch.dtype, torch.dtype | None, Rounding, torch.dtype], ...]
    """For those dtypes of x and the weight that match: the rounding, and the result's dtype."""


def compute(
    run: Any,
    x: Tensor,
    weight: Any,
    eps: float,
    offset: float,
    rounding: Rounding,
    dtype: torch.dtype,
) -> Any:
    """`run` takes the arguments of the operator rms_norm."""
    if rounding == "to weight":
        return weight * run(x, None, eps, -1, 0.0, False, weight.dtype)
    return run(x, weight, eps, -1, offset, rounding == "to x", None if dtype is x.dtype else dtype)


_known: dict[Any, Form | str] = {}
_lock = threading.Lock()


def recognize(module: nn.Module, kind: type[nn.Module]) -> Form | str:
    """The form of what `kind`'s forward computes for the module, or else why it has none."""
    if len(inspect.signature(kind.forward).parameters) != 2:
        return "its forward does not take just one argument"
    parameters = {name: each for name, each in module._parameters.items() if each is not None}
    weight = parameters.pop("weight", None)
    names = [name for name in vars(module) if "eps" in name]
    if module._modules or module._buffers or parameters or len(names) != 1:
        return "not an RMSNorm with just a weight and an eps"
    if weight is not None and (
        nn.parameter.is_lazy(weight) or weight.dim() != 1 or len(weight) < 2
    ):
        return "its weight is not one row"
    settings = {k: v for k, v in vars(module).items() if k not in _BASE}
    width = None if weight is None else len(weight)
    key = (
        methods_of(kind),
        width,
        repr({k: v if isinstance(v, _SCALARS) else id(v) for k, v in settings.items()}),
    )
    with _lock:
        form = _known.get(key) or _Probe(kind, settings, names[0], width).form()
        if all(isinstance(each, _SCALARS) for each in settings.values()):
            _known[key] = form
    return form


class _Probe:
    """Runs the class on settings like the module's, with weights and inputs of its own."""

    def __init__(
        self, kind: type[nn.Module], settings: dict[str, Any], eps: str, width: int | None
    ) -> None:
        self.kind, self.settings, self.eps, self.weighted = kind, settings, eps, width is not None
        generator = torch.Generator().manual_seed(0)

        def noise(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")

        width = width or 96
        rows = max(2, 256 // width)
        # Rows where eps is everything, where it counts, and where a clamp would show.
        sizes = torch.tensor([1e-3, 0.5, 1, 300], dtype=torch.float32, device="cpu")
        self.x = (noise(4, 3, rows, width) + 0.3) * sizes[:, None, None, None]
        self.weight = noise(width) if self.weighted else None

    def form(self) -> Form | str:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.random.fork_rng([]):
            for offset in (0.0, 1.0) if self.weighted else (0.0,):
                if all(
                    self._rule(x, self.weight, offset, **how) for x, how in self._float32_cases()
                ):
                    return self._form(offset)
        return "it does not compute an RMSNorm that fusenorm has"

    def _float32_cases(self) -> list[tuple[Tensor, dict[str, Any]]]:
        own: dict[str, Any] = {"eps": self.settings[self.eps]}
        cases = [(self.x, own), (self.x.flatten(1, 2), {"training": True}), (self.x[1, 0], {})]
        return cases if self.weighted else [*cases, (self.x[..., :40].contiguous(), {})]

    def _form(self, offset: float) -> Form | str:
        types = []
        for x_type, weight_type in itertools.product(_FLOATS, _FLOATS if self.weighted else [None]):
            weight = None if self.weight is None else self.weight.to(weight_type)
            if rule := self._rule(self.x.to(x_type), weight, offset):
                types.append((x_type, weight_type, *rule))
            elif x_type is torch.bfloat16 and weight_type in (x_type, None):
                return "in bfloat16 it rounds in a way that fusenorm does not"
        if not self._has_plain_gradients(offset):
            return "its gradients are not those of an RMSNorm"
        turned = self._original(self.x.transpose(1, 2), self.weight, 0.25, False)
        keeps_layout = turned is not None and not turned.is_contiguous()
        return Form(self.eps, self.weighted, offset, keeps_layout, tuple(types))

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _has_plain_gradients(self, offset: float) -> bool:
        x = self.x[1:3].clone().requires_grad_()
        weight = None if self.weight is None else nn.Parameter(self.weight.clone())
        theirs = self._original(x, weight, 0.25, True)
        if theirs is None or not theirs.requires_grad:
            return False
        ours = torch.rms_norm(x, x.shape[-1:], None if weight is None else weight + offset, 0.25)
        inputs = [each for each in (x, weight) if each is not None]
        found = (
            torch.autograd.grad(y, inputs, x.cos(), materialize_grads=True) for y in (ours, theirs)
        )
        return all((a - b).abs().max() <= 1e-4 * a.abs().max() for a, b in zip(*found, strict=True))

    def _original(
        self, x: Tensor, weight: Tensor | None, eps: Any, training: bool
    ) -> Tensor | None:
        """None if it fails, or changes its input or itself."""
        twin = object.__new__(self.kind)
        nn.Module.__init__(twin)
        vars(twin).update(self.settings, **{self.eps: eps}, training=training)
        if "weight" not in self.settings:
            twin._parameters["weight"] = weight  # type: ignore[assignment]
        before, given = list(map(id, vars(twin).values())), x.clone()
        try:
            y = twin.forward(given)
        except Exception:  # It is anyone's code.
            return None
        pure = before == list(map(id, vars(twin).values())) and torch.equal(given, x)
        return (
            y if pure and type(y) is Tensor and y.shape == x.shape and y.dtype in _FLOATS else None
        )

    def _rule(
        self,
        x: Tensor,
        weight: Tensor | None,
        offset: float,
        eps: Any = 0.25,
        training: bool = False,
    ) -> tuple[Rounding, torch.dtype] | None:
        theirs = self._original(x, weight, eps, training)
        if theirs is None or not isinstance(eps, (int, float)) or not 0 <= eps < 1e30:
            return None
        roundings: list[Rounding] = ["never", "to x"]
        if weight is not None and offset == 0 and weight.dtype is theirs.dtype:
            roundings.append("to weight")
        for rounding in roundings:
            ours = compute(_rms_norm, x, weight, eps, offset, rounding, theirs.dtype)
            if _agree(
                ours.double(), theirs.double(), exactly=x.dtype is theirs.dtype is torch.float32
            ):
                return rounding, theirs.dtype
        return None


def _rms_norm(
    x: Tensor,
    weight: Tensor | None,
    eps: float,
    axis: int,
    offset: float,
    rounds: bool,
    dtype: torch.dtype | None,
) -> Tensor:
    """What the operator promises."""
    z = torch.rms_norm(x.double(), x.shape[axis:], None, eps).float()
    z = z.to(x.dtype).float() if rounds else z
    return (z if weight is None else z * (weight.float() + offset)).to(dtype or x.dtype)


def _agree(ours: Tensor, theirs: Tensor, exactly: bool) -> bool:
    # A float32 result that is a few ulps off rounds to 16 bits differently once in thousands. A
    # wrong convention does so for about one value in four.
    share = float(torch.isclose(ours, theirs, rtol=2e-6, atol=0).double().mean())
    return share >= (1 if exactly else 0.99) and torch.allclose(ours, theirs, rtol=2**-6, atol=1e-6)
