"""Places new items among a snapshot's item vectors, by the words of their text fields."""

import numpy as np

from seqrank.features.contract import Contract
from seqrank.features.data.arrays import Array
from seqrank.features.encoding.item_encoder import ItemEncoder
from seqrank.features.encoding.projection import unit_vectors
from seqrank.features.similarity.snapshot import Similarity
from seqrank.scoring.retrieval.sources import ColdItems

COLD_ITEMS = 2000  # the most that are searched


def describe(
    contract: Contract, encoder: ItemEncoder, snapshot: Similarity, items: Array, before: Array
) -> ColdItems:
    """Reads each item's text as it was strictly before its time."""
    vectors = np.zeros((len(items), snapshot.vectors.shape[1]), np.float32)
    if snapshot.words.total and len(items):
        content = encoder.content(items, before)
        for field in contract.content_of("item"):
            if field.kind == "text":
                vectors += snapshot.words.embed(field.name, content[field.name].words)
    return ColdItems(items, unit_vectors(vectors))
