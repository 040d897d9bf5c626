"""Encodes content: the `text` and `vector` fields of items, users and requests."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqrank.features.contract import PADDING, RESERVED, UNKNOWN, ContentSpec, Contract, Owner
from seqrank.features.data import arrays
from seqrank.features.data.arrays import Array
from seqrank.features.encoding.projection import usable_vectors
from seqrank.features.encoding.sentence_model import (
    OF_ITEMS,
    OF_REQUESTS,
    KnownSentences,
    SentenceModel,
    text_keys,
)
from seqrank.features.encoding.vocabulary import Encoded, Vocabulary, kinds
from seqrank.features.encoding.words import MAX_CHARACTERS, NO_WORD, positions, word_index, word_rows

CACHED_SENTENCES = 20_000  # texts that the sentence model embedded on demand
CHUNK_ROWS = 4096  # rows that are encoded at a time, since a raw vector may be long
# The kinds of column that a field can read. A requests file's text is not marked as such.
_READS = {"text": ("text", "categorical"), "vector": ("vector",)}


class FieldContent(NamedTuple):
    """One field's values in some rows. A part that the field lacks has no columns."""

    words: Array  # [rows, MAX_WORDS] int32 hashes, for the signals
    codes: Array  # [rows, slots] the first words' codes, for their embeddings
    coordinates: Array  # [rows, dimensions + 1] see `Projection.coordinates`; zero without a value

    def take(self, rows: Array | slice) -> FieldContent:
        return FieldContent(*(part[rows] for part in self))


type Content = dict[str, FieldContent]  # by field name, in the contract's order


class RequestContent(NamedTuple):
    """The content of R requests, with N events that attention reads and M candidates."""

    events: Content = {}  # [N]
    candidates: Content = {}  # [M]
    context: Content = {}  # [M]
    profiles: Content = {}  # [R]


def take(content: Content, rows: Array | slice) -> Content:
    return {name: each.take(rows) for name, each in content.items()}


def with_content(encoded: Encoded, content: Content) -> Encoded:
    """Appends the content's codes and coordinates to those of the other fields."""
    if not content:
        return encoded
    codes = np.hstack([encoded.codes, *(each.codes for each in content.values())])
    return Encoded(codes, np.hstack([encoded.numbers, *(each.coordinates for each in content.values())]))


class ContentEncoder:
    def __init__(self, contract: Contract, vocabulary: Vocabulary) -> None:
        self._contract, self._vocabulary = contract, vocabulary
        self._known_words: dict[str, tuple[Array, Array]] = {}
        for field in (field for field in contract.content if field.kind == "text"):
            # A word that was scrubbed keeps its place, and matches nothing.
            hashes = [int(each) if each.isdigit() else NO_WORD for each in vocabulary.values[field.key]]
            self._known_words[field.key] = (known := np.array(hashes, np.int32)), word_index(known)

    def encode_table(self, owner: Owner, table: pa.Table, rows: Array) -> Content:
        """Encodes the given rows of a table."""
        if not (fields := self._contract.content_of(owner)):
            return {}
        held = kinds(table)

        def column(field: ContentSpec, rows: Array) -> pa.Array:
            if held.get(field.name) in _READS[field.kind]:
                return table[field.name].take(rows).combine_chunks()
            return _column(field, [None] * len(rows))

        if len(rows) <= CHUNK_ROWS:
            return {field.name: self._encode(field, column(field, rows)) for field in fields}
        # A training batch repeats its items, so each distinct row is encoded once.
        distinct, inverse = np.unique(rows, return_inverse=True)
        chunks = np.array_split(distinct, len(distinct) // CHUNK_ROWS + 1)

        def encode(field: ContentSpec) -> FieldContent:
            parts = (self._encode(field, column(field, chunk)) for chunk in chunks)
            return FieldContent(*map(np.concatenate, zip(*parts, strict=True))).take(inverse)

        return {field.name: encode(field) for field in fields}

    def encode(self, owner: Owner, rows: Sequence[Mapping[str, Any]]) -> Content:
        """Encodes raw values. One of the wrong type for its field is unknown."""
        return {
            field.name: self._encode(field, _column(field, [row.get(field.name) for row in rows]))
            for field in self._contract.content_of(owner)
        }

    def word_counts(self, owner: Owner, table: pa.Table, rows: Array, weights: Array) -> dict[str, Array]:
        """Returns, for each text field, the total weight of the rows that have each code."""
        texts = [field for field in self._contract.content_of(owner) if field.kind == "text"]
        totals = {field.key: np.zeros(field.size) for field in texts}
        for field, start in product(texts, range(0, len(rows), CHUNK_ROWS)):
            part = slice(start, start + CHUNK_ROWS)
            codes = self._codes(field, word_rows(table[field.name].take(rows[part]).combine_chunks()))
            totals[field.key] += np.bincount(codes.ravel(), weights[part].repeat(field.slots), field.size)
        return totals

    def _encode(self, field: ContentSpec, column: pa.Array) -> FieldContent:
        coordinates = np.zeros((len(column), field.numbers), np.float32)
        if field.kind == "vector":
            rows, vectors = usable_vectors(column, field.length)
            coordinates[rows] = self._vocabulary.projections[field.space].coordinates(vectors)
            return FieldContent(nothing := np.zeros((len(column), 0), np.int32), nothing, coordinates)
        words = word_rows(column)
        coordinates = self._sentences(field, column) if field.space else coordinates
        return FieldContent(words, self._codes(field, words), coordinates)

    def _codes(self, field: ContentSpec, words: Array) -> Array:
        """Returns the first words' codes. A text without words is one unknown word."""
        found = positions(*self._known_words[field.key], words[:, : field.slots].copy(), 0)
        codes = np.where(found >= 0, found + RESERVED, UNKNOWN)
        codes[:, 1:][words[:, 1 : field.slots] == NO_WORD] = PADDING
        return codes

    def _sentences(self, field: ContentSpec, column: pa.Array) -> Array:
        coded = column.dictionary_encode()
        texts = [text[:MAX_CHARACTERS] for text in coded.dictionary.to_pylist()]
        out = np.zeros((len(texts) + 1, field.numbers), np.float32)  # the last row is for nulls
        keys, missing = text_keys(texts), np.array([bool(text) for text in texts], bool)
        for known in self._known_sentences:
            missing &= ~known.fill(keys, out[:-1])
        for row in np.flatnonzero(missing):
            out[row] = self._embed(texts[row], field.space)
        return out[coded.indices.fill_null(-1).to_numpy()]

    @cached_property
    def _known_sentences(self) -> list[KnownSentences]:
        folder = self._vocabulary.folder
        held = (prefix for prefix in (OF_ITEMS, OF_REQUESTS) if any(folder.glob(f"{prefix}*")))
        return [arrays.load(KnownSentences, folder, prefix) for prefix in held]

    @cached_property
    def _embed(self) -> Callable[[str, str], Array]:
        model, projections = SentenceModel(self._vocabulary.folder), self._vocabulary.projections

        @lru_cache(CACHED_SENTENCES)
        def embed(text: str, space: str) -> Array:
            return projections[space].coordinates(model.embed(text)[None])[0]

        return embed

    def load(self) -> None:
        """Opens the sentence model now, so that no request waits for it or finds its files removed."""
        if self._contract.sentence_model:
            _ = self._known_sentences, self._embed


def _column(field: ContentSpec, values: Sequence[Any]) -> pa.Array:
    if field.kind == "text":
        texts = [each[:MAX_CHARACTERS] if isinstance(each, str) else None for each in values]
        return pa.array(texts, pa.large_string())
    lists = (each if isinstance(each, list | tuple) and each else [""] for each in values)
    return pa.array([None if isinstance(each[0], str) else each for each in lists], pa.list_(pa.float32()))
