"""A model and its tokenizer, which generate or embed text."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray
from tokenizers import normalizers
from transformers import AutoTokenizer

from .._model import Model
from ._files import Files
from ._pieces import pieces
from ._recipe import Recipe, encoder_prefix, fetch_recipe, read_recipe

_BATCH = 64  # Texts in one step, which bounds the memory of their hidden states.


@contextlib.contextmanager
def _pointing_to_torch() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise NotImplementedError(
            f"{error}. Load this model with transformers or sentence-transformers instead, and "
            "call fusenorm.torch.accelerate on it"
        ) from None


class TextModel:
    """A model with its tokenizer, from a folder or a Hugging Face name.

    `revision` is a branch, tag or commit of that name. `weights` is as in Model.load.
    """

    def __init__(
        self,
        name: str | os.PathLike[str],
        *,
        revision: str | None = None,
        weights: str | None = None,
    ) -> None:
        self._files = Files(os.fspath(name), revision)
        self._prefix = encoder_prefix(self._files)
        self.folder = self._files.folder
        with _pointing_to_torch():
            self.model = _load_model(self._files, self._prefix, weights)
        self.tokenizer = _load_tokenizer(self._files, self._prefix)
        fetch_recipe(self._files)
        self._lock = threading.Lock()  # The tokenizer keeps a call's truncation as its state.

    def generate(self, prompt: str, n: int = 128, *, chat: bool = False) -> Iterator[str]:
        """Yields the greedy continuation piece by piece, until an end token or `n` tokens.

        With `chat`, the prompt is a user's message in the model's chat template. It warns if the
        context fills first, or if the model ends without a word.
        """
        info = self.model.info
        if not info.causal:
            raise ValueError(f"a {info.family} model is an encoder, and cannot generate")
        if n < 0:
            raise ValueError(f"n is {n}; it must be 0 or more")
        self._files.check(self._prefix + "generation_config.json")  # It has the end tokens.
        ids = self._chat_ids(prompt) if chat else self.tokenizer.encode(prompt, verbose=False)
        limit = info.max_positions
        if not ids:
            raise ValueError("the prompt has no tokens")
        if len(ids) > limit:
            raise ValueError(f"the prompt has {len(ids)} tokens; this model takes {limit}")
        room = min(n, limit - len(ids) + 1)  # The last token needs no position.
        stop = self.model.end_ids
        ended, blank = False, True

        def tokens() -> Iterator[int]:
            nonlocal ended
            session = self.model.session(min(len(ids) + room, limit))
            for token in session.generate(ids, room, stop=stop):
                ended = token in stop
                if not ended:
                    yield token

        decode = functools.partial(
            self.tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        for piece in pieces(decode, ids, tokens()):
            blank = blank and piece.isspace()
            yield piece
        if ended and blank:
            could_chat = self.tokenizer.chat_template and not chat
            hint = "; it has a chat template, so try --chat (chat=True)" if could_chat else ""
            warnings.warn(f"the model ended without a word{hint}", stacklevel=2)
        elif not ended and room < n:
            warnings.warn(
                f"stopped after {room} of {n} tokens: the model's context of {limit} is full",
                stacklevel=2,
            )

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A row for each text, as sentence-transformers' `encode` gives it.

        A text that is too long is cut, with a warning.
        """
        hidden = self.model.info.hidden
        vectors = np.empty((len(texts), min(hidden, self._recipe.columns or hidden)), np.float32)
        for row, vector in enumerate(self._vectors(texts)):
            vectors[row] = vector
        return vectors

    def embed_each(self, texts: Sequence[str]) -> Iterator[NDArray[np.float32]]:
        """Yields the rows of `embed` as they are computed."""
        yield from self._vectors(texts)

    def _vectors(self, texts: Sequence[str]) -> Iterator[NDArray[np.float32]]:
        recipe = self._recipe
        if isinstance(texts, str):
            raise TypeError("texts is one string; it must be a list of them")
        limit = recipe.max_tokens or self.tokenizer.model_max_length
        limit = int(min(limit, self.model.info.max_positions))
        session = self.model.session(limit)
        texts = list(texts)
        for start in range(0, len(texts), _BATCH):
            ids, types, lengths = [], [], []
            batch = [recipe.prompt + text for text in texts[start : start + _BATCH]]
            with self._lock:
                whole = self.tokenizer(batch, verbose=False)
                for row, text in enumerate(batch):
                    each = {key: rows[row] for key, rows in whole.items()}
                    if len(each["input_ids"]) > limit:
                        each = self.tokenizer(text, truncation=True, max_length=limit)
                        message = f"text {start + row + 1} was cut to {limit} tokens"
                        warnings.warn(message, stacklevel=3)
                    ids += each["input_ids"]
                    types += each.get("token_type_ids", [])
                    lengths.append(len(each["input_ids"]))
            hidden = session.forward(
                ids, lengths=lengths, token_types=types if any(types) else None
            )
            yield from map(recipe.vector, np.split(hidden, np.cumsum(lengths)[:-1]))

    @functools.cached_property
    @_pointing_to_torch()
    def _recipe(self) -> Recipe:
        info = self.model.info
        if info.causal:
            raise ValueError(f"a {info.family} model is a decoder; embedding needs an encoder")
        recipe = read_recipe(self._files)
        if recipe.lower_case:
            if not self.tokenizer.is_fast:
                kind = type(self.tokenizer).__name__
                raise NotImplementedError(f"do_lower_case is not supported with a {kind}")
            # As a normalizer, it spares special tokens in the text, such as [SEP].
            backend = self.tokenizer.backend_tokenizer
            rest = [] if backend.normalizer is None else [backend.normalizer]
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *rest])
        return recipe

    def _chat_ids(self, prompt: str) -> list[int]:
        self._files.check(self._prefix + "chat_template.jinja")  # It overrides any other template.
        if not self.tokenizer.chat_template:
            raise ValueError(f"{self._files.name} has no chat template")
        try:
            ids: list[int] = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}], add_generation_prompt=True, return_dict=False
            )
        except TemplateError as error:
            raise ValueError(f"the chat template of {self._files.name} failed: {error}") from error
        return ids


def _load_model(files: Files, prefix: str, weights: str | None) -> Model:
    folder = files.folder / prefix
    if files.commit:
        files.fetch(*(f"{prefix}{kind}config.json" for kind in ("", "generation_", "adapter_")))
        if not any(folder.glob("model*.safetensors*")):
            # A model that is not supported is refused before its weights are missed.
            with contextlib.suppress(OSError):
                Model.load(folder, weights)
        files.fetch(prefix + "model*.safetensors*")
    return Model.load(folder, weights)


def _load_tokenizer(files: Files, prefix: str) -> Any:
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(
            files.name, subfolder=prefix.rstrip("/"), revision=files.commit, trust_remote_code=False
        )
    except Exception as error:  # tokenizers raises nothing narrower.
        raise OSError(
            f"{files.folder / prefix}: no tokenizer could be made from tokenizer.json and "
            f"tokenizer_config.json: {error}"
        ) from error
    # AutoTokenizer takes defaults for any file that it misses, even for the vocabulary.
    for name in ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"):
        files.check(prefix + name)
    vocabularies = dict.fromkeys(["tokenizer.json", *tokenizer.vocab_files_names.values()])
    if not any(files.has(prefix + name) for name in vocabularies):
        raise FileNotFoundError(f"{files.folder / prefix} has no {' or '.join(vocabularies)}")
    return tokenizer
