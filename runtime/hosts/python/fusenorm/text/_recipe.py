"""How a sentence-transformers folder turns an encoder's hidden states into a text's vector."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._files import Files

_POOLINGS: dict[str, Callable[[NDArray[np.float32]], Any]] = {
    "mean": lambda hidden: hidden.mean(axis=0),
    "cls": lambda hidden: hidden[0],
    "max": lambda hidden: hidden.max(axis=0),
}
_POOLING_FLAGS = {  # Older folders have these in place of pooling_mode.
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_MODEL_FILE = "config_sentence_transformers.json"
_ENCODER_FILES = [  # The first that has content counts.
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]

# Every key that a file may set: with its type if it is followed, _HARMLESS if it cannot change a
# vector, or else with the one value that is supported. An int is a count, from 1.
_HARMLESS = object
_MODULE_KEYS = {"type": str, "path": str, "idx": _HARMLESS, "name": _HARMLESS, "kwargs": _HARMLESS}
_MODEL_KEYS = {
    "prompts": dict,
    "default_prompt_name": str,
    "truncate_dim": int,
    "model_type": "SentenceTransformer",
    "similarity_fn_name": _HARMLESS,
    "__version__": _HARMLESS,
}
_ENCODER_KEYS = {
    "max_seq_length": int,
    "do_lower_case": bool,
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
    "unpad_inputs": _HARMLESS,
    "query_length": _HARMLESS,  # These two are for encode_query and encode_document alone.
    "document_length": _HARMLESS,
}
_POOLING_KEYS = {
    "pooling_mode": (str, list),
    **dict.fromkeys(_POOLING_FLAGS, bool),
    "include_prompt": bool,
    "embedding_dimension": _HARMLESS,
    "word_embedding_dimension": _HARMLESS,
}
_NORMALIZE_KEYS = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The defaults are those of an encoder that sentence-transformers did not save."""

    prompt: str = ""
    lower_case: bool = False
    max_tokens: int | None = None
    pooling: str = "mean"
    unit_length: bool = False
    columns: int | None = None

    def vector(self, hidden: NDArray[np.float32]) -> NDArray[np.float32]:
        vector: NDArray[np.float32] = _POOLINGS[self.pooling](hidden)
        if self.unit_length:
            vector = vector / np.maximum(np.linalg.norm(vector), np.float32(1e-12))
        return vector[: self.columns]  # sentence-transformers does not scale again after the cut.


def encoder_prefix(files: Files) -> str:
    """What precedes the names of the network's and tokenizer's files, such as 0_Transformer/."""
    files.fetch("modules.json")
    # A decoder needs no modules.json, so a cache's doubt about it waits for read_recipe.
    if (files.folder / "modules.json").exists() or not (files.folder / "config.json").exists():
        for module in _modules(files):
            if _kind(module) == "Transformer":
                return _prefix(module)
    return ""


def fetch_recipe(files: Files) -> None:
    """Downloads what read_recipe reads, so that a copy of the folder is complete."""
    if (files.folder / "modules.json").exists():
        names = [*_ENCODER_FILES, "config.json"]
        files.fetch(_MODEL_FILE, *(_prefix(m) + name for m in _modules(files) for name in names))


def read_recipe(files: Files) -> Recipe:
    """Refuses, by name, any stage or setting that it would not follow."""
    if not files.has("modules.json"):
        for trace in (_MODEL_FILE, *_ENCODER_FILES, "1_Pooling"):
            if (files.folder / trace).exists():
                raise FileNotFoundError(f"{files.folder} has {trace}, but no modules.json")
        return Recipe()

    modules = _modules(files)
    stages = [_kind(_checked("modules.json", module, _MODULE_KEYS)) for module in modules]
    if stages not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise NotImplementedError(
            f"modules.json has the stages {stages}; "
            "only Transformer, Pooling and an optional Normalize are supported"
        )
    for module in modules[2:]:
        _settings(files, _prefix(module) + "config.json", _NORMALIZE_KEYS)
    model = _settings(files, _MODEL_FILE, _MODEL_KEYS)
    found = (_settings(files, _prefix(modules[0]) + name, _ENCODER_KEYS) for name in _ENCODER_FILES)
    encoder: dict[str, Any] = next(filter(None, found), {})
    prompt = _default_prompt(model)
    return Recipe(
        prompt=prompt,
        lower_case=encoder.get("do_lower_case", False),
        max_tokens=encoder.get("max_seq_length"),
        pooling=_pooling(files, _prefix(modules[1]) + "config.json", prompted=bool(prompt)),
        unit_length="Normalize" in stages,
        columns=model.get("truncate_dim"),
    )


def _modules(files: Files) -> list[dict[str, Any]]:
    modules: list[dict[str, Any]] = files.json("modules.json", list)
    for module in modules:
        if not isinstance(module, dict) or not all(
            isinstance(module.get(key), str) for key in ("type", "path")
        ):
            raise OSError(f"{files.folder / 'modules.json'}: {module} needs a type and a path")
    return modules


def _kind(module: dict[str, Any]) -> str:
    """The class's bare name if it is sentence-transformers' own: another's may do anything."""
    name: str = module["type"]
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def _prefix(module: dict[str, Any]) -> str:
    path = PurePosixPath(module["path"])
    if path.is_absolute() or ".." in path.parts:
        raise OSError(f"modules.json: the path {path} is outside the model's folder")
    return "".join(f"{part}/" for part in path.parts)


def _settings(files: Files, file: str, keys: dict[str, Any]) -> dict[str, Any]:
    return _checked(file, files.json(file), keys)


def _checked(file: str, content: dict[str, Any], keys: dict[str, Any]) -> dict[str, Any]:
    """Those of `content` that are set, all of which `keys` must allow."""
    settings = {key: value for key, value in content.items() if value not in (None, {}, [])}
    for key, value in settings.items():
        allowed: Any = keys.get(key)
        if not isinstance(allowed, (type, tuple)):
            if value != allowed:
                raise NotImplementedError(f"{file} sets {key} to {value!r}, which is not supported")
        elif not isinstance(value, allowed) or (allowed is int and settings[key] < 1):
            raise OSError(f"{file}: {value!r} is not a valid {key}")
    return settings


def _default_prompt(model: dict[str, Any]) -> str:
    name, prompts = model.get("default_prompt_name"), model.get("prompts", {})
    if name is None:
        return ""
    if name not in prompts or not isinstance(prompts[name], str | None):
        raise OSError(f"{_MODEL_FILE}: default_prompt_name {name!r} names no text in prompts")
    return prompts[name] or ""


def _pooling(files: Files, file: str, prompted: bool) -> str:
    if not files.has(file):
        raise FileNotFoundError(f"{files.folder / file} is missing")
    settings = _settings(files, file, _POOLING_KEYS)
    if prompted and not settings.get("include_prompt", True):
        raise NotImplementedError(f"{file} sets include_prompt to False, which is not supported")
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if settings.get(flag)]
    modes = settings.get("pooling_mode", flagged or "mean")
    mode = modes if isinstance(modes, str) else "+".join(map(str, modes))
    if mode not in _POOLINGS:
        raise NotImplementedError(
            f"{file} sets pooling_mode to {mode!r}; mean, cls and max are supported"
        )
    return mode
