"""Categories and labels that are one value, typed in several ways: True and TRUE, or 1 and 1.0."""

import collections
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from jaxclf.io.files import listing
from jaxclf.io.table import each_text

__all__ = ["matched", "unified"]

_log = logging.getLogger(__name__)

_FEW_LETTERS = 5  # With more single letters in both cases, case is what tells them apart.


def unified(name: str, texts: np.ndarray) -> np.ndarray:
    """Each text in the commonest spelling of its value. What is merged is reported."""
    counts = pd.Series(texts, dtype=object).value_counts()
    groups = _grouped(sorted(counts.index, key=lambda text: (-counts[text], text)))
    merged = [group for group in groups.values() if len(group) > 1]
    letters = [group for group in merged if len(group[0]) == 1 and group[0].isalpha()]
    if len(letters) > _FEW_LETTERS:
        merged = [group for group in merged if group not in letters]
    if merged:
        spellings = (" and ".join(map(repr, group)) for group in merged)
        _log.info(f"{name}: counted as one: {listing(spellings)}.")
    if dotted := [
        group[0] for key, group in groups.items() if key[:-1] in groups and key[-1:] == "."
    ]:
        _log.warning(
            f"{name}: a final point makes a value of its own: {listing(map(repr, dotted))}."
        )
    commonest = {text: group[0] for group in merged for text in group}
    return each_text(texts, lambda each: each.map(lambda text: commonest.get(text, text)))


def matched(texts: np.ndarray, known: Sequence[str]) -> np.ndarray:
    """Each text as it is `known`: itself, or else the only spelling of the same value."""
    exact, groups = set(known), _grouped(known)

    def match(text: str) -> str:
        same = [] if text in exact else groups.get(_plain(text), [])
        return same[0] if len(same) == 1 else text

    return each_text(texts, lambda each: each.map(match))


def _grouped(texts: Iterable[str]) -> dict[str, list[str]]:
    groups = collections.defaultdict(list)
    for text in texts:
        groups[_plain(text)].append(text)
    return groups


def _plain(text: str) -> str:
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    whole = re.fullmatch(r"\+?(-?[0-9]+)(?:[.,]0{1,2}|\.0+)?", words)
    return whole[1] if whole else words
