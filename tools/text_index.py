"""Ranks texts for a query: by their words, and by their meaning where there is an embedding model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING

import bm25s  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import NDArray

from .terms import clauses, fragments, terms

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

Scores = NDArray[np.float32]

# bm25s sets itself to DEBUG, which would print into every application that has logging set up.
logging.getLogger("bm25s").setLevel(logging.NOTSET)

_FRAGMENT_WEIGHT = 0.15
_MOST_CLAUSES = 12
_LONGEST_QUERY = 4000


@dataclass(frozen=True, slots=True, kw_only=True)
class Document:
    """A word in the title counts four times, in the body twice, and in the details once."""

    title: str = ""
    body: str = ""
    details: str = ""


class _Bm25:
    def __init__(self, documents: list[list[str]]) -> None:
        self._size = len(documents)
        self._index = bm25s.BM25(k1=2.0) if any(documents) else None
        if self._index:
            self._index.index(documents, show_progress=False)

    def scores(self, query: list[str]) -> Scores:
        if not self._index:
            return np.zeros(self._size, dtype=np.float32)
        # A request that repeats a word does not want it more.
        known = self._index.get_tokens_ids(list(dict.fromkeys(query)))
        return np.asarray(self._index.get_scores_from_ids(known))


class TextIndex:
    """An index over fixed documents. Threads may share it."""

    def __init__(self, documents: Sequence[Document], embeddings: "Embeddings | None" = None) -> None:
        fields = [(terms(doc.title) * 2 + terms(doc.body), terms(doc.details)) for doc in documents]
        self._words = _Bm25([main * 2 + details for main, details in fields])
        self._fragments = _Bm25([fragments(main) for main, _ in fields])
        self._size = len(documents)
        self._embeddings = None
        if embeddings is not None and documents:
            from .vectors import CachedEmbeddings

            cached = embeddings if isinstance(embeddings, CachedEmbeddings) else CachedEmbeddings(embeddings)
            texts = ["\n".join(filter(None, (doc.title, doc.body, doc.details))) for doc in documents]
            self._embeddings, self._vectors = cached, cached.documents(texts)

    def rank(self, query: str) -> tuple[list[int], int]:
        """All positions, best first with ties in the given order, and how many of them match at all."""
        if not self._size or not query.strip():
            return list(range(self._size)), 0
        parts = _parts(query)
        scores = _blend(np.array([self._lexical(terms(part)) for part in parts]))
        if self._embeddings:
            scores = scores + _blend((self._embeddings.queries(parts) @ self._vectors.T).clip(0))
        return np.argsort(-scores, kind="stable").tolist(), int(np.count_nonzero(scores))

    def _lexical(self, words: list[str]) -> Scores:
        return self._words.scores(words) + _FRAGMENT_WEIGHT * self._fragments.scores(fragments(words))


def _parts(query: str) -> list[str]:
    """The whole query, then its clauses if it has several."""
    if len(query) > _LONGEST_QUERY:
        # Around a pasted text, the request stands at the start or at the end.
        query = f"{query[: _LONGEST_QUERY // 2]}\n{query[-_LONGEST_QUERY // 2 :]}"
    found = clauses(query)
    if len(found) < 2:
        return [query]
    step = ceil(len(found) / _MOST_CLAUSES)
    return [query, *(" ".join(found[start : start + step]) for start in range(0, len(found), step))]


def _blend(rows: Scores) -> Scores:
    """Scores from 0 to 1: half for the whole query (the first row), half for a document's best clause.

    Each clause is measured against its own best match, so a short wish is not drowned by a long one.
    A clause that matches nothing well, such as a greeting, counts somewhat less.
    """
    peaks = rows.max(axis=1, keepdims=True).clip(1e-9)
    relative = rows / peaks
    scores: Scores = relative[0]
    if len(rows) > 1:
        scores = scores + (relative[1:] * (peaks[1:] / peaks[1:].max()) ** 0.25).max(axis=0)
    scores /= max(scores.max(), 1e-9)
    return scores
