"""Word vectors, which give an item without events a place among the item vectors.

A word's vector is the mean vector of the items whose text has it. So two words are close when the same users
choose their items, even if no text has both.
"""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow.compute as pc
from numba import njit
from scipy.sparse import csr_array

from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Attributes
from seqrank.features.encoding.vocabulary import kinds
from seqrank.features.encoding.words import NO_WORD, positions, word_index, word_lists

PRIOR_ITEMS = 5  # a word's mean is shrunk as if this many average items had it too
MAX_KNOWN_WORDS = 200_000  # of a field; the commonest are kept


@dataclass(frozen=True)
class WordVectors:
    """The words of the items' text fields. A word has a row for each field that it occurs in."""

    words: Array  # [words] its hash, XORed with the field's salt
    index: Array  # see `word_index`
    vectors: Array  # [words, rank] float32, relative to `centre`
    items: Array  # [words] how many items have it
    total: int  # of the items that had a user
    centre: Array  # [rank] their mean vector

    @classmethod
    def of(cls, attributes: Attributes, cut: int, item_vectors: Array, users: Array) -> Self:
        """Reads the texts, as they were just before `cut`, of the items that had users by then."""
        fields = [name for name, kind in kinds(attributes.values).items() if kind == "text"]
        seen = np.flatnonzero(users if fields else []).astype(np.int32)
        centre = item_vectors[seen].sum(axis=0) / np.float32(max(len(seen), 1))
        centred, versions = item_vectors[seen] - centre, attributes.rows(seen, np.full(len(seen), cut))
        parts = [(np.zeros(0, np.int32), centred[:0], np.zeros(0, np.int64))]
        for name in fields:
            lists = word_lists(attributes.values[name].take(versions).combine_chunks())
            coded = pc.dictionary_encode(lists.values)
            words, columns = coded.dictionary.to_numpy(), coded.indices.to_numpy()
            has = csr_array(
                (np.ones(len(columns), np.float32), columns, lists.offsets.to_numpy()),
                (len(seen), len(words)),
            )
            counts = np.bincount(columns, minlength=len(words))
            kept = np.lexsort((words, -counts))[:MAX_KNOWN_WORDS]
            means = (has[:, kept].T @ centred) / (counts[kept, None] + PRIOR_ITEMS).astype(np.float32)
            parts.append((words[kept] ^ np.int32(_salt(name)), means, counts[kept]))
        words, vectors, counts = map(np.concatenate, zip(*parts, strict=True))
        return cls(words, word_index(words), np.ascontiguousarray(vectors), counts, len(seen), centre)

    @classmethod
    def none(cls) -> Self:
        words, centre = np.zeros(0, np.int32), np.zeros(0, np.float32)
        return cls(words, np.full(1, -1, np.int32), centre[:, None], np.zeros(0, np.int64), 0, centre)

    def embed(self, field: str, words: Array) -> Array:
        """[texts, slots] -> [texts, rank]: the sum of the vectors that the words have in a field."""
        return _sums(self.vectors, positions(self.words, self.index, words, _salt(field)))

    def rarity(self, field: str, words: Array) -> Array:
        """Returns each word's inverse document frequency in a field, as in BM25. NO_WORD gets 0."""
        found = positions(self.words, self.index, words, _salt(field))
        items = np.zeros(words.shape, np.float32)
        items[found >= 0] = self.items[found[found >= 0]]
        return np.log((self.total + 1) / (items + 0.5)) * (words != NO_WORD)


def _salt(field: str) -> int:
    return zlib.crc32(field.encode()) >> 1


@njit(cache=True, nogil=True, fastmath=True)
def _sums(vectors: Array, rows: Array) -> Array:
    sums = np.zeros((len(rows), vectors.shape[1]), np.float32)
    for text in range(len(rows)):
        total = sums[text]
        for row in rows[text]:
            if row >= 0:
                vector = vectors[row]
                for k in range(len(total)):
                    total[k] += vector[k]
    return sums
