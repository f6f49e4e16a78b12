"""Text in and out of a model. Needs the `text` extra, which tokenizes and downloads."""

from __future__ import annotations

import contextlib
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from ._model import Model

_BATCH = 64  # Texts in one step, which bounds the memory of their hidden states.
_POOLINGS = {
    "mean": lambda hidden: hidden.mean(axis=0),
    "cls": lambda hidden: hidden[0],
    "max": lambda hidden: hidden.max(axis=0),
}


class TextModel:
    """A model with its tokenizer, from a folder or a Hugging Face name."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.folder = _find(os.fspath(name))
        self.model = Model.load(self.folder)
        path = self.folder / "tokenizer.json"
        try:
            self.tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # tokenizers raises nothing narrower.
            raise OSError(f"{path}: {error}") from None
        # The file may keep whatever padding and truncation were last used in training.
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    def generate(self, prompt: str, n: int = 128) -> Iterator[str]:
        """Yields the greedy continuation piece by piece, until an end token or `n` tokens."""
        ids = self.tokenizer.encode(prompt).ids
        if not ids:
            raise ValueError("the prompt has no tokens")
        limit = self.model.info.max_positions
        if len(ids) > limit:
            raise ValueError(f"the prompt has {len(ids)} tokens; this model takes {limit}")
        n = min(n, limit - len(ids) + 1)
        stop = self._end_ids()

        # How a token decodes depends on those before it, the prompt's included.
        stream = DecodeStream(skip_special_tokens=True)
        for token in ids:
            stream.step(self.tokenizer, token)
        for token in self.model.session(min(len(ids) + n, limit)).generate(ids, n, stop=stop):
            if token not in stop and (piece := stream.step(self.tokenizer, token)):
                yield piece

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A row for each text, prompted, pooled and scaled as a sentence-transformers folder says.

        Any other encoder gets the mean of its tokens. A text that is too long is cut, with a
        warning.
        """
        info = self.model.info
        if info.causal:
            raise ValueError(f"a {info.family} model is a decoder; embedding needs an encoder")
        if isinstance(texts, str):
            raise TypeError("texts is one string; it must be a list of them")
        prompt = self._default_prompt()
        pooling, unit_length = self._pooling(prompted=bool(prompt))
        settings = self._json("sentence_bert_config.json")
        limit = (
            settings.get("max_seq_length")
            or self._json("tokenizer_config.json").get("model_max_length")
            or info.max_positions
        )
        limit = int(min(limit, info.max_positions))
        self.tokenizer.enable_truncation(limit)
        texts = [prompt + text for text in texts]
        if settings.get("do_lower_case"):
            texts = [text.lower() for text in texts]

        session = self.model.session(limit)
        vectors = np.empty((len(texts), info.hidden), np.float32)
        for start in range(0, len(texts), _BATCH):
            batch = self.tokenizer.encode_batch(texts[start : start + _BATCH])
            lengths = [len(each.ids) for each in batch]
            hidden = session.forward([i for each in batch for i in each.ids], lengths=lengths)
            for row, states in enumerate(np.split(hidden, np.cumsum(lengths)[:-1])):
                vectors[start + row] = _POOLINGS[pooling](states)
                if batch[row].overflowing:
                    warnings.warn(f"text {start + row + 1} was cut to {limit} tokens", stacklevel=2)
        if unit_length:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    def _end_ids(self) -> list[int]:
        """As the fusenorm command finds them."""
        key, settings = "eos_token_id", self._json("generation_config.json")
        if key not in settings:
            settings = self._json("config.json")
            if settings.get(key) is None:
                settings = settings.get("text_config") or {}
        return [] if settings.get(key) is None else list(map(int, np.ravel(settings[key])))

    def _default_prompt(self) -> str:
        file = "config_sentence_transformers.json"
        settings = self._json(file)
        name, prompts = settings.get("default_prompt_name"), settings.get("prompts") or {}
        if name is not None and name not in prompts:
            raise OSError(f"{self.folder / file}: default_prompt_name {name!r} is not in prompts")
        return prompts.get(name) or ""

    def _pooling(self, prompted: bool) -> tuple[str, bool]:
        pooling, unit_length = "mean", False
        for module in self._json("modules.json"):
            if not isinstance(module, dict) or not {"type", "path"} <= module.keys():
                raise OSError(f"{self.folder / 'modules.json'}: {module} needs a type and a path")
            kind = str(module["type"]).rpartition(".")[2]
            if kind == "Pooling":
                config = self._json(os.path.join(module["path"], "config.json"), required=True)
                if prompted and not config.get("include_prompt", True):
                    raise NotImplementedError("pooling with include_prompt false is not supported")
                pooling = _pooling_mode(config)
            elif kind == "Normalize":
                unit_length = True
            elif kind != "Transformer":
                raise NotImplementedError(
                    f"modules.json has a {kind} stage, which is not supported"
                )
        return pooling, unit_length

    def _json(self, name: str, *, required: bool = False) -> Any:
        path = self.folder / name
        try:
            return json.loads(path.read_bytes()) if required or path.exists() else {}
        except ValueError as error:
            raise OSError(f"{path}: {error}") from None


def _pooling_mode(config: dict[str, Any]) -> str:
    """Older folders have a flag for each mode, such as pooling_mode_mean_tokens."""
    flags = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
    mode = config.get("pooling_mode") or "+".join(
        flag.removeprefix("pooling_mode_").removesuffix("s").removesuffix("_token")
        for flag in flags
    )
    if str(mode) not in _POOLINGS:
        raise NotImplementedError(f"the pooling is {mode!r}; mean, cls and max are supported")
    return str(mode)


def _find(name: str) -> Path:
    if os.path.isdir(name):
        return Path(name)
    if os.path.exists(name) or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise FileNotFoundError(f"{name} is not a folder")
    settings = ["*config.json", "config_sentence_transformers.json", "modules.json"]
    folder = _download(name, settings)
    if not any(folder.glob("model*.safetensors*")):
        # A model that is not supported is refused before its weights are missed.
        with contextlib.suppress(OSError):
            Model.load(folder)
    return _download(name, [*settings, "tokenizer.json", "model*.safetensors*"])


def _download(name: str, wanted: list[str]) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=wanted))
    except Exception as error:  # Its errors, and its HTTP client's, have no common base.
        raise OSError(f"{name} is not a folder, and downloading it failed: {error}") from error
