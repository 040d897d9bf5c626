"""Fits the encoding of `text` and `vector` fields: the words that get embeddings, and the projections."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrank.core import progress
from seqrank.core.config.features import FeaturesConfig
from seqrank.core.executor import Executor
from seqrank.features.contract import RESERVED, ContentSpec, Owner
from seqrank.features.data import arrays
from seqrank.features.data.arrays import Array
from seqrank.features.encoding import sentence_model
from seqrank.features.encoding.projection import Projection, usable_vectors
from seqrank.features.encoding.sentence_model import KnownSentences, SentenceModel, text_keys
from seqrank.features.encoding.vocabulary import FieldStats, Vocabulary, frequent
from seqrank.features.encoding.words import MAX_CHARACTERS
from seqrank.features.offline.sorted_log import SortedLog

MAX_EMBEDDED_WORDS = 100_000  # of a field
SAMPLE = 20_000  # vectors that a projection is fitted on
SENTENCES = "sentences"  # the space of the sentence model's vectors, which all text fields share
TEXTS_AT_ONCE = 256


def fit_content(
    log: SortedLog,
    stats: Mapping[Owner, Mapping[str, FieldStats]],
    versions: Array,
    since: int,
    features: FeaturesConfig,
    vocabulary: Vocabulary,
) -> tuple[tuple[ContentSpec, ...], str | None]:
    """Adds to the vocabulary, and returns the fields' specs and the sentence model's digest.

    `versions` are the rows of the items' attributes that training may see. `since` is when training starts.
    """
    sample, fields = versions[:: len(versions) // SAMPLE + 1], list[ContentSpec]()
    for owner, own in stats.items():
        for name, (kind, counts) in sorted(own.items()):
            if kind == "text":
                # A word that few users share could identify one of them.
                least = features.min_count if owner == "item" else features.min_users
                hashes, most = pa.array(map(str, counts), pa.string()), features.max_vocabulary
                words = frequent(
                    hashes, np.array([*counts.values()], int), least, min(most, MAX_EMBEDDED_WORDS)
                )
                fields.append(ContentSpec(owner=owner, name=name, kind=kind, size=len(words) + RESERVED))
                vocabulary.values[fields[-1].key] = words
            elif kind == "vector" and (length := max(sorted(counts), key=counts.__getitem__, default=0)):
                field = ContentSpec(owner=owner, name=name, kind=kind, length=length)
                fields.append(_with_space(field, fields, log.site.items.values, sample, features, vocabulary))
    texts = [field for field in fields if field.kind == "text"]
    if not (features.sentence_model and texts):
        return tuple(fields), None
    pinned = _embed_sentences(log, texts, sample, since, features, vocabulary)
    placed = {field.key: _placed(field, SENTENCES, vocabulary) for field in texts}
    return tuple(placed.get(field.key, field) for field in fields), pinned


def _with_space(
    field: ContentSpec,
    earlier: Sequence[ContentSpec],
    items: pa.Table,
    sample: Array,
    features: FeaturesConfig,
    vocabulary: Vocabulary,
) -> ContentSpec:
    """Gives a vector field its projection.

    A user's or a request's vector shares that of an item field of its length, so that they can be compared.
    """
    alike = [each for each in earlier if each.owner == "item" != field.owner and each.length == field.length]
    if alike:
        return _placed(field, max(alike, key=lambda each: each.name == field.name).space, vocabulary)
    vectors = np.zeros((0, field.length))
    if field.owner == "item":
        vectors = usable_vectors(items[field.name].take(sample).combine_chunks(), field.length)[1]
    vocabulary.projections[field.key] = _projection(vectors, features)
    return _placed(field, field.key, vocabulary)


def _projection(of_items: Array, features: FeaturesConfig) -> Projection:
    dimensions = min(features.vector_dimensions, length := of_items.shape[1])
    return (
        Projection.principal(of_items, dimensions) if len(of_items) else Projection.random(length, dimensions)
    )


def _placed(field: ContentSpec, space: str, vocabulary: Vocabulary) -> ContentSpec:
    axes = vocabulary.projections[space].axes
    return field.model_copy(update={"space": space, "length": len(axes), "dimensions": len(axes[0])})


def _embed_sentences(
    log: SortedLog,
    fields: Sequence[ContentSpec],
    sample: Array,
    since: int,
    features: FeaturesConfig,
    vocabulary: Vocabulary,
) -> str:
    """Puts the sentence model and every known text's coordinates into the dataset. Returns its digest."""

    def texts(owner: Owner, table: pa.Table, rows: Array | None = None) -> set[str]:
        columns = (table[field.name] for field in fields if field.owner == owner)
        distinct = (pc.unique(each if rows is None else each.take(rows)).to_pylist() for each in columns)
        return {text[:MAX_CHARACTERS] for each in distinct for text in each if text}

    def of_shard(shard: int) -> set[str]:
        own = log.shard(shard)
        shown = own.impressions.take(np.flatnonzero(own.impressions.time >= since))
        return texts("user", own.users.values) | texts("context", shown.context, shown.context_row)

    items = log.site.items.values
    with log.folder.writable_dir() as folder:
        pinned = sentence_model.fetch(features.sentence_model or "", folder)
        model = SentenceModel(folder)
        embed = partial(_embed, model, len(model.embed("")))
        fitted = sorted(texts("item", items, sample))
        with progress.task("Fitting on the sentence model"):
            vectors = np.concatenate([embed([]), *Executor().map(embed, _batches(fitted))])
        projection = vocabulary.projections[SENTENCES] = _projection(vectors, features)

        def save(prefix: str, done: list[str], coordinates: Array, wanted: set[str]) -> None:
            rest, parts = sorted(wanted.difference(done)), [coordinates]
            with progress.task("Embedding texts", len(rest)) as advance:
                for batch in Executor().map(embed, _batches(rest)):
                    parts.append(projection.coordinates(batch))
                    advance(len(batch))
            order = np.argsort(keys := text_keys(done + rest))
            arrays.save(KnownSentences(keys[order], np.concatenate(parts)[order]), folder, prefix)

        coordinates = projection.coordinates(vectors)
        save(sentence_model.OF_ITEMS, fitted, coordinates, texts("item", items))
        save(sentence_model.OF_REQUESTS, [], coordinates[:0], set().union(*map(of_shard, log.shards)))
    return pinned


def _batches(texts: list[str]) -> list[list[str]]:
    return [texts[start : start + TEXTS_AT_ONCE] for start in range(0, len(texts), TEXTS_AT_ONCE)]


def _embed(model: SentenceModel, length: int, texts: Iterable[str]) -> Array:
    return np.array([model.embed(text) for text in texts], np.float32).reshape(-1, length)
