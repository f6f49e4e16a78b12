"""fusenorm inside PyTorch. Importing this registers the operators torch.ops.fusenorm.*."""

from ._accelerate import accelerate
from ._ops import add_layer_norm, add_rms_norm, group_norm, layer_norm, rms_norm
from ._patch import Report, patch, unpatch

__all__ = [
    "Report",
    "accelerate",
    "add_layer_norm",
    "add_rms_norm",
    "group_norm",
    "layer_norm",
    "patch",
    "rms_norm",
    "unpatch",
]
