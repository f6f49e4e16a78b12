"""What differs between NumPy arrays and torch tensors: allocating, copying and autograd.

torch is never imported here unless the caller has passed a tensor.
"""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Array: TypeAlias = "NDArray[Any] | Tensor"
ArrayT = TypeVar("ArrayT", NDArray[Any], "Tensor")


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def require_array(name: str, value: object) -> None:
    if not isinstance(value, np.ndarray) and not is_tensor(value):
        kind = type(value).__name__
        raise TypeError(f"{name} is of type {kind}; it must be a NumPy array or a torch tensor")


def empty(name: str, like: Any, dtype: str | None = None, shape: Any = None) -> Any:
    """A new dense array of `like`'s kind, and by default of its dtype and shape."""
    require_array(name, like)
    shape = like.shape if shape is None else shape
    if isinstance(like, np.ndarray):
        if dtype == "bfloat16" and dtype not in np.sctypeDict:
            raise TypeError("NumPy has no bfloat16 until ml_dtypes is imported")
        return np.empty(shape, dtype or like.dtype.newbyteorder("="))
    import torch

    return torch.empty(shape, dtype=getattr(torch, dtype) if dtype else like.dtype, device="cpu")


def empty_in_layout(like: Any) -> Any:
    """A new array with the strides of the dense `like`."""
    if isinstance(like, np.ndarray):
        return np.empty_like(like, subok=False)
    return like.new_empty_strided(like.shape, like.stride())


def dense_copy(array: Any, keep_layout: bool) -> Any:
    """For the extension: a copy that is dense, aligned and in this machine's byte order."""
    copy = empty_in_layout(array) if keep_layout else empty("array", array)
    copy[...] = array if isinstance(array, np.ndarray) else array.detach()
    return copy


def share_bytes(first: Any, second: Any) -> bool:
    """For the extension: whether two arrays overlap, rather than interleave."""

    def footprint(array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return array
        import torch

        same_size = {1: torch.int8, 2: torch.int16, 4: torch.int32}[array.element_size()]
        return array.detach().view(same_size).numpy()

    return bool(np.shares_memory(footprint(first), footprint(second)))


def to_numpy(values: Any) -> NDArray[Any]:
    """The values of an array, tensor or sequence. bfloat16 tensors widen to float32."""
    if not is_tensor(values):
        return np.asarray(values)
    import torch

    return np.asarray(
        (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    )


def in_kind_of(like: object, array: NDArray[Any]) -> Any:
    return sys.modules["torch"].from_numpy(array) if is_tensor(like) else array


def writable(name: str, out: Any) -> Any:
    """Returns a caller's output, having told autograd that it is about to change."""
    if type(out) is not np.ndarray and is_tensor(out):
        import torch

        if out.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name} requires grad; write to it under torch.no_grad()")
        torch.autograd.graph.increment_version(out)
    return out


def refuse_tangent(name: str, value: Any) -> None:
    """Forward-mode AD would take a result without a tangent for a constant."""
    if is_tensor(value):
        from torch.autograd import forward_ad

        if forward_ad.unpack_dual(value).tangent is not None:  # type: ignore[no-untyped-call]
            raise NotImplementedError(
                f"{name} has a tangent, and fusenorm's kernels have no forward-mode derivative; "
                "modules swapped by fusenorm.torch.patch use torch's when one is needed"
            )


def tracked(result: Any, *inputs: object) -> Any:
    """Returns `result`. If a gradient is expected of it, asking for one will raise."""
    if isinstance(result, np.ndarray):
        return result
    import torch

    if torch._C._get_tracing_state():
        raise RuntimeError("torch.jit.trace cannot record this call; use torch.ops.fusenorm")
    if torch.is_grad_enabled():
        learned = [each for each in inputs if getattr(each, "requires_grad", False)]
        if learned and result.is_floating_point():
            return _no_backward().apply(result, *learned)
    return result


@functools.cache
def _no_backward() -> Any:
    import torch

    class FusenormForwardOnly(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, result: Tensor, *_: Tensor) -> Tensor:
            ctx.mark_dirty(result)
            return result

        @staticmethod
        def backward(ctx: Any, *_: Tensor) -> None:
            raise NotImplementedError(
                "this call has no backward pass. fusenorm has one for layer_norm, rms_norm, "
                "add_layer_norm and add_rms_norm, on tensors and without out=, with no options but "
                "bias, weight_offset, round_normalized and a float y_type"
            )

    return FusenormForwardOnly
