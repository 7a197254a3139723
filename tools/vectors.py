"""Keeps embedding vectors by the content of their text."""

import os
import threading
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from ..common.errors import UsageError
from ..common.jsontext import digest

Vectors = NDArray[np.float32]

_MOST_HELD = 20_000
_MODEL_SETTINGS = ("model", "model_name", "model_id", "deployment", "dimensions", "size")
# By id, since most Embeddings are pydantic models, which cannot be hashed.
_held: dict[int, OrderedDict[str, Vectors]] = {}
_lock = threading.Lock()


class CachedEmbeddings(Embeddings):
    """Embeds each text once for as long as `embeddings` lives. Every index does this by itself.

    With a `folder`, the vectors of documents also outlive the process. Those of queries never do.
    """

    def __init__(self, embeddings: Embeddings, folder: str | os.PathLike[str] | None = None) -> None:
        if not (hasattr(embeddings, "embed_documents") and hasattr(embeddings, "embed_query")):
            raise UsageError(
                f"embeddings= takes a LangChain Embeddings object, such as LocalEmbeddings(), "
                f"not {embeddings!r:.80}."
            )
        self._embeddings = embeddings
        self._folder = Path(folder) if folder else None
        settings = [getattr(embeddings, name, None) for name in _MODEL_SETTINGS]
        self._model = digest(type(embeddings).__name__, [s for s in settings if isinstance(s, str | int)])
        with _lock:
            if id(embeddings) not in _held:
                weakref.finalize(embeddings, _held.pop, id(embeddings), None)
            self._held = _held.setdefault(id(embeddings), OrderedDict())

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [vector.tolist() for vector in self.documents(texts)]

    def embed_query(self, text: str) -> list[float]:
        return list(map(float, self.queries([text])[0]))

    def documents(self, texts: Sequence[str]) -> Vectors:
        """One row of unit length for each text."""
        return self._vectors("document", texts, self._load_or_embed)

    def queries(self, texts: Sequence[str]) -> Vectors:
        return self._vectors("query", texts, self._embed_queries)

    def _vectors(self, kind: str, texts: Sequence[str], embed: Callable[[list[str]], Vectors]) -> Vectors:
        keys = {text: digest(kind, text) for text in texts}
        with _lock:
            found = {text: self._held[key] for text, key in keys.items() if key in self._held}
        if missing := [text for text in keys if text not in found]:
            found.update(zip(missing, embed(missing), strict=True))
        with _lock:
            for text, key in keys.items():
                self._held[key] = found[text]
                self._held.move_to_end(key)
            while len(self._held) > _MOST_HELD:
                self._held.popitem(last=False)
        return np.array([found[text] for text in texts])

    def _embed_queries(self, texts: list[str]) -> Vectors:
        # LangChain has no batch call for queries, and some models embed them unlike documents.
        with ThreadPoolExecutor(len(texts)) as pool:
            return _unit(list(pool.map(self._embeddings.embed_query, texts)))

    def _load_or_embed(self, texts: list[str]) -> Vectors:
        if self._folder is None:
            return _unit(self._embeddings.embed_documents(texts))
        files = {text: self._folder / f"{digest(self._model, text)}.npy" for text in texts}
        if missing := [text for text, file in files.items() if not file.exists()]:
            self._folder.mkdir(parents=True, exist_ok=True)
            for text, vector in zip(missing, _unit(self._embeddings.embed_documents(missing)), strict=True):
                draft = self._folder / f"{uuid.uuid4().hex}.draft.npy"
                np.save(draft, vector)
                draft.replace(files[text])  # another process never sees half a file
        return np.array([np.load(file, allow_pickle=False) for file in files.values()])


def _unit(vectors: list[list[float]]) -> Vectors:
    rows = np.array(vectors, dtype=np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
    return rows
