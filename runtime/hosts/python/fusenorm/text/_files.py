"""A model's files, in a folder or in the Hugging Face cache."""

from __future__ import annotations

import contextlib
import json
import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from huggingface_hub import (
    get_cached_repo_tree,
    hf_hub_download,
    snapshot_download,
    try_to_load_from_cache,
)
from huggingface_hub.errors import CachedRepoTreeNotFoundError
from huggingface_hub.utils.tqdm import tqdm


class Files:
    """`name` is a folder or a Hugging Face name; for the latter, every file is of one `commit`."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name = name
        self.commit: str | None = None
        self._listing: list[str] = []
        if os.path.isdir(name):
            if revision is not None:
                raise ValueError(f"{name} is a folder; only a Hugging Face name takes a revision")
            self.folder = Path(name)
        elif os.path.exists(name) or name.startswith((".", "/", "~")) or name.count("/") > 1:
            raise FileNotFoundError(f"{name} is not a folder")
        else:
            self.folder = _snapshot(name, revision)
            self.commit = self.folder.name
            with contextlib.suppress(CachedRepoTreeNotFoundError):
                self._listing = [e.path for e in get_cached_repo_tree(name, revision=self.commit)]

    def fetch(self, *patterns: str) -> None:
        """Downloads those of the model's files that match and are not here yet."""
        for file in self._listing:
            if any(fnmatchcase(file, p) for p in patterns) and not (self.folder / file).exists():
                try:
                    hf_hub_download(self.name, file, revision=self.commit)
                except Exception as error:  # As in _snapshot.
                    raise OSError(f"downloading {file} of {self.name} failed: {error}") from error

    def check(self, file: str) -> None:
        """Raises unless `file` is here or the model is known to have none."""
        path = self.folder / file
        if path.exists():
            return
        if path.is_symlink():
            raise FileNotFoundError(f"{path} is a link to a file that is gone")
        if self.commit and not self._known_absent(file):
            raise FileNotFoundError(
                f"{file} of {self.name} is not in the cache; load the model once while online"
            )

    def has(self, file: str) -> bool:
        """Whether the model has `file`. A gap in the cache is an error, never a "no"."""
        self.check(file)
        return (self.folder / file).exists()

    def json(self, file: str, kind: type = dict) -> Any:
        """The file's contents, which must be a `kind`; an empty one if the model lacks the file."""
        if not self.has(file):
            return kind()
        try:
            content = json.loads((self.folder / file).read_bytes())
        except (ValueError, RecursionError) as error:
            raise OSError(f"{self.folder / file}: {error}") from None
        if not isinstance(content, kind):
            raise OSError(f"{self.folder / file} must hold a {kind.__name__}")
        return content

    def _known_absent(self, file: str) -> bool:
        # The cache holds a listing after a snapshot, and a mark for each miss after single files.
        if self._listing:
            return file not in self._listing
        return try_to_load_from_cache(self.name, file, revision=self.commit) is not None


class _NoBar(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{**options, "disable": True})  # type: ignore[no-untyped-call]


def _snapshot(name: str, revision: str | None) -> Path:
    """The revision's folder in the cache. Online, this also caches the listing of its files."""
    try:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns="config.json", tqdm_class=_NoBar
            )
        )
    except Exception as error:  # Its errors, and its HTTP client's, have no common base.
        raise OSError(f"{name} is not a folder, and downloading it failed: {error}") from error
