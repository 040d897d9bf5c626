"""Fits the encoding of `text` and `vector` fields: the words that get embeddings, and the projections."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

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


@dataclass(frozen=True)
class ContentFitter:
    log: SortedLog
    features: FeaturesConfig
    vocabulary: Vocabulary  # gets the words and the projections
    versions: Array  # the rows of the items' attributes that training may see
    since: int  # when training starts
    parent: Path | None  # the champion's bundle, whose embedded texts can be used again

    def fit(
        self, stats: Mapping[Owner, Mapping[str, FieldStats]]
    ) -> tuple[tuple[ContentSpec, ...], str | None]:
        """Returns the fields' specs, and the sentence model's digest. `stats` has the items' first."""
        fields: list[ContentSpec] = []
        for owner, own in stats.items():
            for name, (kind, counts) in sorted(own.items()):
                if kind == "text":
                    fields.append(self._text(ContentSpec(owner=owner, name=name, kind=kind), counts))
                elif kind == "vector" and (length := _usual_length(name, counts)):
                    field = ContentSpec(owner=owner, name=name, kind=kind, length=length)
                    fields.append(self._placed(field, self._space(field, fields)))
        texts = [field for field in fields if field.kind == "text"]
        if not (self.features.sentence_model and texts):
            return tuple(fields), None
        with self.log.folder.writable_dir() as folder:
            pinned = sentence_model.fetch(self.features.sentence_model, folder)
            self._embed_texts(texts, folder, pinned)
        return tuple(self._placed(each, SENTENCES) if each in texts else each for each in fields), pinned

    @property
    def _sample(self) -> Array:
        return self.versions[:: len(self.versions) // SAMPLE + 1]

    def _text(self, field: ContentSpec, counts: Counter[int]) -> ContentSpec:
        # A word that few users share could identify one of them.
        least = self.features.min_count if field.owner == "item" else self.features.min_users
        most = min(self.features.max_vocabulary, MAX_EMBEDDED_WORDS)
        words = frequent(
            pa.array(map(str, counts), pa.string()), np.array([*counts.values()], int), least, most
        )
        self.vocabulary.values[field.key] = words
        return field.model_copy(update={"size": len(words) + RESERVED})

    def _space(self, field: ContentSpec, earlier: Sequence[ContentSpec]) -> str:
        """Returns the name of a vector field's projection, and fits it if it is the field's own.

        A user's or a request's vector shares that of an item field of its length, so the two compare.
        """
        vectors = np.zeros((0, field.length))
        if field.owner == "item":
            column = self.log.site.items.values[field.name].take(self._sample).combine_chunks()
            vectors = usable_vectors(column, field.length)[1]
        elif alike := [each for each in earlier if each.owner == "item" and each.length == field.length]:
            return max(alike, key=lambda each: each.name == field.name).space
        self.vocabulary.projections[field.key] = self._projection(vectors)
        return field.key

    def _projection(self, of_items: Array) -> Projection:
        dimensions = min(self.features.vector_dimensions, length := of_items.shape[1])
        return (
            Projection.principal(of_items, dimensions)
            if len(of_items)
            else Projection.random(length, dimensions)
        )

    def _placed(self, field: ContentSpec, space: str) -> ContentSpec:
        axes = self.vocabulary.projections[space].axes
        return field.model_copy(update={"space": space, "length": len(axes), "dimensions": len(axes[0])})

    def _embed_texts(self, fields: Sequence[ContentSpec], folder: Path, pinned: str) -> None:
        """Fits the sentence model's projection, and saves the coordinates of every text in the log."""

        def texts(owner: Owner, table: pa.Table, rows: Array | None = None) -> set[str]:
            columns = (table[field.name] for field in fields if field.owner == owner)
            distinct = (pc.unique(each if rows is None else each.take(rows)).to_pylist() for each in columns)
            return {text[:MAX_CHARACTERS] for each in distinct for text in each if text}

        def of_shard(shard: int) -> set[str]:
            own = self.log.shard(shard)
            shown = own.impressions.take(np.flatnonzero(own.impressions.time >= self.since))
            return texts("user", own.users.values) | texts("context", shown.context, shown.context_row)

        model, items = SentenceModel(folder), self.log.site.items.values
        sample = sorted(texts("item", items, self._sample))
        if inherited := self._inherited(
            pinned, min(self.features.vector_dimensions, model.length), len(sample)
        ):
            projection, known = inherited
        else:
            vectors = _embedded(model, sample, np.asarray)
            projection = self._projection(vectors)
            known = KnownSentences.of(sample, projection.coordinates(vectors))
        self.vocabulary.projections[SENTENCES] = projection
        for prefix, wanted in (
            (sentence_model.OF_ITEMS, sorted(texts("item", items))),
            (sentence_model.OF_REQUESTS, sorted(set().union(*map(of_shard, self.log.shards)))),
        ):
            coordinates = np.zeros((len(wanted), known.coordinates.shape[1]), np.float32)
            new = np.flatnonzero(~known.fill(text_keys(wanted), coordinates))
            coordinates[new] = _embedded(model, [wanted[row] for row in new], projection.coordinates)
            arrays.save(KnownSentences.of(wanted, coordinates), folder, prefix)

    def _inherited(
        self, pinned: str, dimensions: int, samples: int
    ) -> tuple[Projection, KnownSentences] | None:
        """Returns the champion's projection and embedded texts, so that a run embeds only what is new.

        They are dropped when the settings change, or when there are twice as many texts to fit on.
        """
        projection = self.parent and Vocabulary.load(self.parent).projections.get(SENTENCES)
        if not (self.parent and projection) or sentence_model.model_digest(self.parent) != pinned:
            return None
        if len(projection.axes[0]) != dimensions or 2 * projection.samples < samples:
            return None
        return projection, arrays.load(KnownSentences, self.parent, sentence_model.OF_ITEMS)


def _usual_length(name: str, counts: Counter[int]) -> int:
    """Returns the commonest length of a field's vectors, or 0 if it has none."""
    lengths = sorted(filter(None, counts))
    usual = max(lengths, key=counts.__getitem__, default=0)
    if others := sum(counts[length] for length in lengths if length != usual):
        progress.log.warning(
            'Most vectors of "%s" have %d numbers. %d have another length, and count as unknown.',
            name,
            usual,
            others,
        )
    return usual


def _embedded(model: SentenceModel, texts: Sequence[str], reduce: Callable[[Array], Array]) -> Array:
    """Embeds the texts on all cores, and applies `reduce` to each batch of their vectors."""

    def embed(batch: Sequence[str]) -> Array:
        return reduce(np.array([*map(model.embed, batch)], np.float32).reshape(-1, model.length))

    parts = [embed([])]
    with progress.task("Embedding texts", len(texts)) as advance:
        for part in Executor().map(embed, list(batched(texts, TEXTS_AT_ONCE, strict=False))):
            parts.append(part)
            advance(len(part))
    return np.concatenate(parts)
