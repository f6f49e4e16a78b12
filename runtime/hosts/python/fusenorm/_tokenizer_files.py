"""The pad token that a folder's tokenizer names, read without loading that tokenizer."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

# A model runs without these files, so one that is missing or malformed names nothing.
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)

# The ids of tokens by their text, from each file that may have them. The small ones come first.
_VOCABULARIES: dict[str, Callable[[Any], dict[str, Any]]] = {
    "tokenizer_config.json": lambda file: {
        token["content"]: index for index, token in file["added_tokens_decoder"].items()
    },
    "added_tokens.json": dict,
    "tokenizer.json": lambda file: (
        (vocabulary if isinstance(vocabulary := file["model"]["vocab"], dict) else {})
        | {token["content"]: token["id"] for token in file["added_tokens"]}
    ),
    "vocab.json": dict,
    "vocab.txt": lambda lines: {token: index for index, token in enumerate(lines)},
}


def _read(path: Path) -> Any:
    text = path.read_text("utf-8-sig")
    return json.loads(text) if path.suffix == ".json" else text.split("\n")


def tokenizer_pad_ids(folder: Path) -> set[int]:
    names = set()
    for file in ("tokenizer_config.json", "special_tokens_map.json"):
        with contextlib.suppress(*_UNREADABLE):
            token = _read(folder / file)["pad_token"]
            names.add(token if isinstance(token, str) else token["content"])
    ids = set()
    for file, vocabulary_of in _VOCABULARIES.items():
        with contextlib.suppress(*_UNREADABLE):
            vocabulary = vocabulary_of(_read(folder / file)) if names else {}
            ids |= {int(vocabulary[name]) for name in names & vocabulary.keys()}
            names -= vocabulary.keys()
    if not (ids or (folder / "tokenizer_config.json").exists()):
        with contextlib.suppress(*_UNREADABLE):
            ids.add(int(_read(folder / "tokenizer.json")["padding"]["pad_id"]))
    return ids
