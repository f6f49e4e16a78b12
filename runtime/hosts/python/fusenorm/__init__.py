"""Fused norms, products and attention for NumPy arrays and torch tensors, and a model executor.

The submodules torch, llama, onnx and text load on first use.
"""

import importlib
import os
from types import ModuleType

from . import _native
from ._attention import attention
from ._channels import batch_norm, group_norm, instance_norm, min_max_scale
from ._model import Model, ModelInfo, Session
from ._native import ContextFullError, get_num_threads, set_num_threads, target
from ._product import PackedMatrix, product
from ._rows import (
    MOMENTS,
    add_layer_norm,
    add_rms_norm,
    compute_moments,
    l2_norm,
    layer_norm,
    merge_moments,
    norm_add_norm,
    rms_norm,
    rms_norm_rope,
    weight_norm,
)

__version__: str = _native.version
__all__ = [
    "MOMENTS",
    "ContextFullError",
    "Model",
    "ModelInfo",
    "PackedMatrix",
    "Session",
    "add_layer_norm",
    "add_rms_norm",
    "attention",
    "batch_norm",
    "compute_moments",
    "get_num_threads",
    "group_norm",
    "instance_norm",
    "l2_norm",
    "layer_norm",
    "merge_moments",
    "min_max_scale",
    "norm_add_norm",
    "product",
    "rms_norm",
    "rms_norm_rope",
    "set_num_threads",
    "target",
    "weight_norm",
]

os.register_at_fork(after_in_child=_native.after_fork)


def __getattr__(name: str) -> ModuleType:
    if name in ("torch", "llama", "onnx", "text"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
