"""Text in and out of a model. Needs the `text` extra, which tokenizes and downloads."""

from __future__ import annotations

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
        settings = self._json("config.json") | self._json("generation_config.json")
        ids = self.tokenizer.encode(prompt).ids
        if not ids:
            raise ValueError("the prompt has no tokens")
        limit = self.model.info.max_positions
        if len(ids) > limit:
            raise ValueError(f"the prompt has {len(ids)} tokens; this model takes {limit}")
        n = min(n, limit - len(ids) + 1)
        stop = np.ravel(settings.get("eos_token_id")).tolist()

        # How a token decodes depends on those before it, the prompt's included.
        stream = DecodeStream(skip_special_tokens=True)
        for token in ids:
            stream.step(self.tokenizer, token)
        for token in self.model.session(min(len(ids) + n, limit)).generate(ids, n, stop=stop):
            if token not in stop and (piece := stream.step(self.tokenizer, token)):
                yield piece

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One row for each text, pooled and scaled as a sentence-transformers folder says.

        Any other encoder gets the mean of its tokens. A text that is too long is cut, with a
        warning.
        """
        info = self.model.info
        if info.causal:
            raise ValueError(f"a {info.family} model is a decoder; embedding needs an encoder")
        if isinstance(texts, str):
            raise TypeError("texts is one string; it must be a list of them")
        pooling, unit_length = self._pooling()
        settings = self._json("sentence_bert_config.json")
        limit = min(settings.get("max_seq_length") or info.max_positions, info.max_positions)
        self.tokenizer.enable_truncation(limit)
        texts = [text.lower() if settings.get("do_lower_case") else text for text in texts]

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

    def _pooling(self) -> tuple[str, bool]:
        pooling, unit_length = "mean", False
        for module in self._json("modules.json"):
            kind = module["type"].rpartition(".")[2]
            if kind == "Pooling":
                pooling = _pooling_mode(self._json(f"{module['path']}/config.json", required=True))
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
    wanted = ["*config.json", "modules.json", "tokenizer.json", "model*.safetensors*"]
    try:
        return Path(snapshot_download(name, allow_patterns=wanted))
    except Exception as error:  # Its errors, and its HTTP client's, have no common base.
        raise OSError(f"{name} is not a folder, and downloading it failed: {error}") from error
