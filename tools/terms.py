"""Cuts text into the terms and clauses that a search compares."""

import re
import unicodedata

import Stemmer  # type: ignore[import-not-found]
from bm25s.stopwords import STOPWORDS_EN_PLUS  # type: ignore[import-untyped]

# Thai, kana, Han and Hangul: scripts in which spaces do not mark off words.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
# Indic vowel signs are marks, which \w leaves out.
_WORD = re.compile(rf"(?:[^\W\d_{_UNSPACED}]|[\u0900-\u0dff]){{2,}}|\d+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENT = re.compile("[\u0300-\u036f]")
_STOPWORDS = frozenset(STOPWORDS_EN_PLUS)
_CLAUSE_END = re.compile(
    r"[.?!;][\"')]*\s+|[\n。？！；]|,\s+and\b|\b(?:and\s+)?(?:then|also)\b|\bas well as\b|然后|并且|另外",
    re.I,
)


def spaced(name: str) -> str:
    """An identifier in snake_case, camelCase or dotted form, as words."""
    return re.sub(r"[_.\-/]+", " ", _HUMP.sub(" ", name)).strip()


def terms(text: str) -> list[str]:
    """Stemmed words, and for unspaced scripts each character and each pair of neighbours."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    words = [word for word in _WORD.findall(_HUMP.sub(" ", text).lower()) if word not in _STOPWORDS]
    # A stemmer must not be shared between threads, and one without a cache costs nothing to make.
    found: list[str] = Stemmer.Stemmer("english", 0).stemWords(words)
    for run in _UNSPACED_RUN.findall(text):
        found += [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
    return found


def clauses(text: str) -> list[str]:
    """The parts of a request that may each ask for something else."""
    return [part.strip() for part in _CLAUSE_END.split(text) if terms(part)]


def fragments(words: list[str]) -> list[str]:
    """Runs of four letters, which still match in a compound, an abbreviation or a misspelling."""
    marked = [f"<{word}>" for word in words if len(word) > 2 and not word.isdigit()]
    return [word[start : start + 4] for word in marked for start in range(len(word) - 3)]
