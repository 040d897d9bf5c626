"""Splits text into words, and gives each word a 31-bit hash.

The kernel reads Arrow's UTF-8 bytes where they lie. So a title is split each time that it is needed, and a
worker holds nothing for the items that it is not asked about.
"""

import unicodedata
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numba import njit

from seqrank.features.data.arrays import Array

MAX_CHARACTERS, MAX_WORDS = 2000, 64  # read of a text; a repeated word counts once
NO_WORD = -1

# What a character does: it ends a word, is part of one, is skipped, or belongs to a script without spaces.
_BREAK, _LETTER, _SKIPPED, _UNSPACED = range(4)
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_ACCENTS, _APOSTROPHES = range(0x300, 0x370), "'\u2019"
_FNV_START, _FNV_PRIME, _S = 0x811C9DC5, 0x01000193, ord("s")


def word_lists(texts: pa.Array) -> pa.LargeListArray:
    """Returns each text's distinct words in the order written. A null has none."""
    offsets, words = _words(texts)
    return pa.LargeListArray.from_arrays(offsets, words)


def word_rows(texts: pa.Array) -> Array:
    """Returns the same words as [texts, MAX_WORDS], filled up with NO_WORD."""
    return _padded(*_words(texts))


@njit(cache=True, nogil=True)
def _padded(offsets: Array, words: Array) -> Array:
    rows = np.full((len(offsets) - 1, MAX_WORDS), NO_WORD, np.int32)
    for row in range(len(rows)):
        for place in range(offsets[row], offsets[row + 1]):
            rows[row, place - offsets[row]] = words[place]
    return rows


def _words(texts: pa.Array) -> tuple[Array, Array]:
    texts = texts if pa.types.is_large_string(texts.type) else texts.cast(pa.large_string())
    _, bounds, data = (texts := texts.fill_null("") if texts.null_count else texts).buffers()
    starts = np.frombuffer(bounds, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return _split(starts.copy(), np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8), *_alphabet())


@cache
def _alphabet() -> tuple[Array, Array]:
    """Returns the role of each character up to U+FFFF, and its form without case, width or accent."""
    roles, plain = [], []
    for point in range(0x10000):
        character = chr(point)
        parts = [each for each in unicodedata.normalize("NFKD", character) if ord(each) not in _ACCENTS]
        folded = parts[0].casefold() if len(parts) == 1 else character
        plain.append(ord(folded) if len(folded) == 1 else point)
        if point in _ACCENTS or character in _APOSTROPHES:
            roles.append(_SKIPPED)
        elif unicodedata.category(character)[0] not in "LMN":
            roles.append(_BREAK)
        else:
            unspaced = unicodedata.name(chr(plain[-1]), "").startswith(_UNSPACED_SCRIPTS)
            roles.append(_UNSPACED if unspaced else _LETTER)
    return np.array(roles, np.int8), np.array(plain, np.int64)


@njit(cache=True, nogil=True)
def _split(starts: Array, data: Array, roles: Array, plain: Array) -> tuple[Array, Array]:
    offsets = np.zeros(len(starts), np.int64)
    words = np.empty(min(MAX_WORDS * (len(starts) - 1), starts[-1] - starts[0]), np.int32)
    for text in range(len(starts) - 1):
        first = filled = offsets[text]
        at, stop = starts[text], starts[text + 1]
        word, singular, letters, previous, unspaced = _FNV_START, 0, 0, 0, 0
        for read in range(MAX_CHARACTERS + 1):
            ended = at == stop or read == MAX_CHARACTERS or filled - first == MAX_WORDS
            point, at = (0, at) if ended else _decode(data, at)
            # Beyond U+FFFF lie emoji and rare ideographs.
            role, point = (roles[point], plain[point]) if point < len(roles) else (_UNSPACED, point)
            if role == _LETTER:
                # "mugs" is "mug", but "gas" and "glass" keep their s.
                singular = word if point == _S and previous != _S and letters >= 3 else 0
                word, letters, previous, unspaced = _mix(word, point), letters + 1, point, 0
            elif role != _SKIPPED:
                if letters:
                    filled = _add(words, first, filled, singular or word)
                word, letters = _FNV_START, 0
                if role == _UNSPACED:  # each character is a word, and so is each pair of neighbours
                    filled = _add(words, first, filled, _mix(word, point))
                    if unspaced:
                        filled = _add(words, first, filled, _mix(_mix(word, unspaced), point))
                unspaced = point if role == _UNSPACED else 0
            if ended:
                break
        offsets[text + 1] = filled
    return offsets, words[: offsets[-1]]


@njit(inline="always")
def _decode(data: Array, at: int) -> tuple[Any, Any]:
    """Returns the code point of the UTF-8 character at `at`, and where the next one starts."""
    point: Any = np.int64(data[at])
    if point < 0x80:
        return point, at + 1
    size = 2 + (point >= 0xE0) + (point >= 0xF0)
    point &= 0x7F >> size
    for place in range(at + 1, at + size):
        point = point << 6 | data[place] & 0x3F
    return point, at + size


@njit(inline="always")
def _mix(word: int, point: int) -> int:
    """One step of FNV-1a, with a shift so that a large code point reaches the low bits too."""
    word = (word ^ point) * _FNV_PRIME & 0xFFFFFFFF
    return word ^ word >> 15


@njit(inline="always")
def _add(words: Array, first: int, filled: int, word: int) -> int:
    """Appends a word to the text's own, unless they hold it or are full. Returns their new end."""
    word, new = word & 0x7FFFFFFF, filled - first < MAX_WORDS
    for place in range(first, filled):
        new &= words[place] != word
    if new:
        words[filled] = word
    return filled + new


@njit(cache=True, nogil=True)
def word_index(known: Array) -> Array:
    """Returns an open-addressed hash table of the words' positions, for `positions`."""
    index = np.full(1 << int(np.log2(len(known) + 1) + 2), -1, np.int32)
    for position, word in enumerate(known):
        slot = word & (len(index) - 1)
        while index[slot] >= 0:
            slot = (slot + 1) & (len(index) - 1)
        index[slot] = position
    return index


@njit(cache=True, nogil=True)
def positions(known: Array, index: Array, words: Array, salt: int) -> Array:
    """Returns where each of [rows, slots] words is in `known` once XORed with `salt`, or else -1."""
    found = np.full(words.shape, -1, np.int32)
    for row in range(len(words)):
        for column in range(words.shape[1]):
            if words[row, column] == NO_WORD:
                break
            word = words[row, column] ^ salt
            slot = word & (len(index) - 1)
            while index[slot] >= 0 and known[index[slot]] != word:
                slot = (slot + 1) & (len(index) - 1)
            found[row, column] = index[slot]
    return found
