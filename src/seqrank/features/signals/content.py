"""Signals from `text` and `vector` fields, which rank an item by what it is before it has any event.

They compare the candidate with the history's items, and with the request's query or the user's profile.
"""

from collections.abc import Callable, Iterator, Sized

import numpy as np
from numba import njit

from seqrank.features.contract import ContentSpec, Contract
from seqrank.features.data.arrays import Array, spans
from seqrank.features.encoding.content_encoder import FieldContent
from seqrank.features.encoding.projection import unit_vectors
from seqrank.features.encoding.words import NO_WORD
from seqrank.features.signals.aggregation import matching_sums
from seqrank.features.signals.pairwise import FADING
from seqrank.features.signals.raw_features import RawFeatures, shared
from seqrank.features.signals.registry import signal
from seqrank.features.similarity.snapshot import Similarity

COSINES = 4  # summaries over the history: the mean, the recent mean, the newest event's, and the maximum


def _texts(contract: Contract) -> list[ContentSpec]:
    return [field for field in contract.content_of("item") if field.kind == "text"]


def _vectors(contract: Contract) -> list[ContentSpec]:
    """The items' vector fields, and their text fields too if there is a sentence model."""
    return [field for field in contract.content_of("item") if field.space]


def _text_pairs(contract: Contract) -> list[tuple[ContentSpec, ContentSpec]]:
    """Each text of the request or the user, with each text of the item."""
    asking = (field for field in contract.content if field.owner != "item" and field.kind == "text")
    return [(query, field) for query in asking for field in _texts(contract)]


def _vector_pairs(contract: Contract) -> list[tuple[ContentSpec, ContentSpec]]:
    asking = (field for field in contract.content if field.owner != "item")
    return [(query, field) for query in asking for field in _vectors(contract) if field.space == query.space]


def _each(listed: Callable[[Contract], Sized], columns: int) -> Callable[[Contract], int]:
    return lambda contract: columns * len(listed(contract))


@signal("text_similarity.words", "similarity", _each(_texts, 2))
def shared_words(raw: RawFeatures) -> Array:
    """The share of the candidate's words that the history's items have: on average, and recently."""
    lengths = raw.histories.lengths
    back = raw.event_offsets[1:].repeat(lengths) - 1 - np.arange(lengths.sum())
    recent = FADING**back * (1 - FADING) / (1 - FADING ** lengths.repeat(lengths))
    weights = np.column_stack([1 / lengths.repeat(lengths), recent]).astype(np.float32)
    events, candidates = raw.content.events, raw.content.candidates
    return np.hstack(
        [
            matching_sums(raw.event_offsets, events[name].words, weights, raw.offsets, candidates[name].words)
            for name in (field.name for field in _texts(raw.contract))
        ]
    )


@signal("text_similarity.audience", "similarity", _each(_texts, 2 * COSINES + 1))
def shared_audience(raw: RawFeatures) -> Array:
    """The cosines of the candidate's word vectors with the history's word vectors, and with its item vectors.

    The last column is the length of the candidate's vector: how much its words say about its audience.
    """
    columns, item = [], raw.histories.item
    touched = np.zeros((len(item), raw.contract.state.similarity.rank), np.float32)
    for snapshot, rows in _by_snapshot(raw, raw.event_offsets):
        if snapshot.words.total:
            rows = rows[item[rows] < len(snapshot.vectors)]
            vectors = snapshot.vectors[item[rows]]
            touched[rows] = (vectors - snapshot.words.centre) * vectors.any(axis=1, keepdims=True)
    for field in _texts(raw.contract):
        described = _word_vectors(raw, field, raw.content.events[field.name].words, raw.event_offsets)
        asked, length = _candidate_word_vectors(raw)[field.name]
        for events in (unit_vectors(described), touched):
            columns.append(_cosines(raw.event_offsets, events, raw.offsets, asked))
        columns.append(length)
    return np.hstack(columns)


@signal("vector_similarity", "similarity", _each(_vectors, COSINES))
def vector_cosines(raw: RawFeatures) -> Array:
    events, candidates = raw.content.events, raw.content.candidates
    return np.hstack(
        [
            _cosines(raw.event_offsets, _direction(events[name]), raw.offsets, _direction(candidates[name]))
            for name in (field.name for field in _vectors(raw.contract))
        ]
    )


@signal("query_match.words", "similarity", _each(_text_pairs, 4))
def query_words(raw: RawFeatures) -> Array:
    """How well the candidate's text matches a query, or a text of the profile.

    The columns are the share of the query's words that it has, the same with rare words weighing more, the
    share of its own words that those are, and the cosine of the two texts' word vectors.
    """
    columns = []
    for query, field in _text_pairs(raw.contract):
        wanted, words = _of_candidates(raw, query).words, raw.content.candidates[field.name].words
        matched, rarity = _contained(wanted, words), np.zeros(wanted.shape, np.float32)
        for snapshot, rows in _by_snapshot(raw, raw.offsets):
            rarity[rows] = snapshot.words.rarity(field.name, wanted[rows])
        asked = unit_vectors(_word_vectors(raw, field, wanted, raw.offsets))
        columns += [
            matched.sum(axis=1) / np.maximum((wanted != NO_WORD).sum(axis=1), 1),
            (matched * rarity).sum(axis=1) / np.maximum(rarity.sum(axis=1), 1e-6),
            matched.sum(axis=1) / np.maximum((words != NO_WORD).sum(axis=1), 1),
            (asked * _candidate_word_vectors(raw)[field.name][0]).sum(axis=1),
        ]
    return np.column_stack(columns)


@signal("query_match.vectors", "similarity", _each(_vector_pairs, 1))
def query_cosine(raw: RawFeatures) -> Array:
    """The cosine of the candidate's vector with the request's or the user's."""
    return np.column_stack(
        [
            (_direction(_of_candidates(raw, query)) * _direction(raw.content.candidates[field.name])).sum(1)
            for query, field in _vector_pairs(raw.contract)
        ]
    )


def _of_candidates(raw: RawFeatures, field: ContentSpec) -> FieldContent:
    """Returns a field of the context or the profile, with a row for each candidate."""
    if field.owner == "context":
        return raw.content.context[field.name]
    return FieldContent(*map(raw.per_candidate, raw.content.profiles[field.name]))


def _direction(content: FieldContent) -> Array:
    return np.ascontiguousarray(content.coordinates[:, :-1])


def _by_snapshot(raw: RawFeatures, offsets: Array) -> Iterator[tuple[Similarity, Array]]:
    """Yields each snapshot, with the rows of the requests that read it."""
    for snapshot, requests in raw.snapshots:
        yield snapshot, spans(offsets[requests], offsets[requests + 1] - offsets[requests])


def _word_vectors(raw: RawFeatures, field: ContentSpec, words: Array, offsets: Array) -> Array:
    if len(raw.snapshots) == 1:  # as in /rank
        return raw.snapshots[0][0].words.embed(field.name, words)
    vectors = np.zeros((len(words), raw.contract.state.similarity.rank), np.float32)
    for snapshot, rows in _by_snapshot(raw, offsets):
        vectors[rows] = snapshot.words.embed(field.name, words[rows])
    return vectors


@shared
def _candidate_word_vectors(raw: RawFeatures) -> dict[str, tuple[Array, Array]]:
    """For each text field, the candidates' unit vectors and their lengths before scaling."""
    found = {}
    for field in _texts(raw.contract):
        vectors = _word_vectors(raw, field, raw.content.candidates[field.name].words, raw.offsets)
        found[field.name] = unit_vectors(vectors), np.linalg.norm(vectors, axis=1, keepdims=True)
    return found


@njit(cache=True, nogil=True, fastmath=True)
def _cosines(event_offsets: Array, events: Array, offsets: Array, candidates: Array) -> Array:
    """Returns [M, COSINES]: summaries of each candidate's dot products with its request's events."""
    out = np.zeros((len(candidates), COSINES), np.float32)
    for request in range(len(offsets) - 1):
        start, stop = event_offsets[request], event_offsets[request + 1]
        for m in range(offsets[request], offsets[request + 1] if stop > start else 0):
            own, total, recent, fading, strongest = candidates[m], 0.0, 0.0, 0.0, -2.0
            for event in range(start, stop):
                dot, other = np.float32(0), events[event]
                for k in range(len(own)):
                    dot += own[k] * other[k]
                total, strongest = total + float(dot), max(strongest, float(dot))
                recent, fading = recent * FADING + float(dot), fading * FADING + 1
            out[m, 0], out[m, 1], out[m, 2], out[m, 3] = (
                total / (stop - start),
                recent / fading,
                dot,
                strongest,
            )
    return out


@njit(cache=True, nogil=True)
def _contained(wanted: Array, words: Array) -> Array:
    """Returns whether each of a row's wanted words is among that row's `words`."""
    found = np.zeros(wanted.shape, np.bool_)
    for row in range(len(wanted)):
        for column in range(wanted.shape[1]):
            if wanted[row, column] == NO_WORD:
                break
            for word in words[row]:
                found[row, column] |= word == wanted[row, column]
    return found
