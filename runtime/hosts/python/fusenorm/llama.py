"""The plug-in for llama.cpp, from Python."""

import ctypes
import os
import warnings
from pathlib import Path

from . import _native

__all__ = ["load", "plugin_path"]


def plugin_path() -> Path:
    """Where libggml-fusenorm.so is."""
    return Path(_native.__file__).absolute().with_name("libggml-fusenorm.so")


def load() -> bool:
    """Puts the plug-in to work in llama-cpp-python, for the models that it loads from then on.

    Returns whether it is at work. If it is not, a warning says why, and llama.cpp runs as before.
    """
    import llama_cpp.llama_cpp as api

    api.llama_backend_init()
    path = os.fsencode(plugin_path())
    library = api._lib  # Its own llama.cpp, with the ggml that that uses.
    if not hasattr(library, "ggml_backend_load"):
        status = "fusenorm: the plug-in stays out: this llama.cpp cannot load a backend"
    elif ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("ggml_backend_load", library))(path):
        return True
    else:
        said = ctypes.CFUNCTYPE(ctypes.c_char_p)(
            ("fusenorm_llama_status", ctypes.CDLL(str(plugin_path())))
        )
        status = said().decode()
    warnings.warn(status, RuntimeWarning, stacklevel=2)
    return False
