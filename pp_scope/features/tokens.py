"""Texts to words, in any script. No vocabulary is involved, so unseen words are kept."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import regex

from pp_scope.features.blocks import Tokens, at_once
from pp_scope.features.kinds import Integers

# Scripts written without spaces. U+30FC lengthens a kana, but belongs to no script.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(
    rf"([[{_UNSPACED}]&&[\p{{L}}\p{{M}}\p{{N}}]]+)|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+|\p{{So}}",
    regex.V1,
)
_GRAPHEME = regex.compile(r"\X")
# Joiners, soft hyphens and variation selectors change how a word is drawn, not which word it is.
_INVISIBLE = regex.compile(r"[\u00ad\u200c\u200d\u2060\ufe00-\ufe0f\ufffd]")
_ASCII_TOKEN = regex.compile("[A-Za-z0-9]+")
_ASCII = bytes(ord(chr(byte).lower() if byte < 128 and chr(byte).isalnum() else " ") for byte in range(256))


def tokenise(text: str, fold: bool = True) -> list[str]:
    """Case-folded runs of letters, marks and digits, and single symbols such as emoji.

    A run in a script without spaces gives its characters and their overlapping pairs. Without ``fold``,
    the same tokens keep their case.
    """
    if fold:
        return _spaced(text).decode().split()
    return _ASCII_TOKEN.findall(text) if text.isascii() else _unicode_tokens(text)


def tokenise_all(texts: Iterable[str]) -> Tokens:
    """`tokenise` for many texts, with no Python object for each token."""
    texts = list(texts)
    halves = texts[: len(texts) // 2], texts[len(texts) // 2 :]
    parts, lengths = zip(*at_once([partial(_encoded, half) for half in halves], len(texts)), strict=True)
    encoded = pa.concat_arrays(parts)  # It joins their dictionaries, in order of first appearance.
    words = pd.Index(encoded.dictionary.to_numpy(zero_copy_only=False), dtype=object)
    return Tokens(encoded.indices.to_numpy(), np.cumsum(np.concatenate([[0], *lengths])), words)


def _encoded(texts: list[str]) -> tuple[pa.DictionaryArray, Integers]:
    """All the texts' tokens, and the number in each text."""
    # An empty text would split into one empty string, and a missing one splits into none.
    spaced = pa.array([_spaced(text) or None for text in texts], pa.large_binary()).cast(pa.large_string())
    lists = pc.ascii_split_whitespace(spaced)
    return lists.flatten().dictionary_encode(), np.diff(lists.offsets.to_numpy())


def _spaced(text: str) -> bytes:
    if text.isascii():
        return text.encode().translate(_ASCII).strip()
    return " ".join(_unicode_tokens(text)).casefold().encode()


def _unicode_tokens(text: str) -> list[str]:
    tokens: list[str] = []
    for match in _TOKEN.finditer(unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))):
        if match[1]:
            characters = _GRAPHEME.findall(match[1])
            tokens += characters + list(map(str.__add__, characters, characters[1:]))
        else:
            tokens.append(match[0])
    return tokens
