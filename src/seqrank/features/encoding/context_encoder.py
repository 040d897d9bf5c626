"""Encodes the context that is kept with each of a user's exposures."""

import json
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from seqrank.features.contract import UNKNOWN, Contract
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import UserExposures
from seqrank.features.encoding.item_encoder import columns_of
from seqrank.features.encoding.vocabulary import Encoded, Vocabulary, kinds

CACHED = 10_000  # distinct contexts


class ContextEncoder:
    def __init__(self, contract: Contract, vocabulary: Vocabulary) -> None:
        self._fields, self._vocabulary = contract.remembered_context, vocabulary
        self._cached_codes = lru_cache(CACHED)(self._codes)

    def encode(self, contexts: Sequence[str]) -> Encoded:
        """Encodes contexts from the online store, where each is a JSON object."""
        codes = np.array([*map(self._cached_codes, contexts)] if self._fields else [], np.int64)
        return _without_numbers(codes.reshape(len(contexts), len(self._fields)))

    def encode_log(self, exposures: UserExposures) -> Encoded:
        codes, held = np.full((len(exposures.time), len(self._fields)), UNKNOWN), kinds(exposures.context)
        for slot, field in enumerate(self._fields):
            if field.name in held:
                column = exposures.context[field.name].combine_chunks().dictionary_encode("encode")
                distinct = self._vocabulary.codes(f"context.{field.name}", column.dictionary.to_pylist())
                codes[:, slot] = distinct[column.indices.to_numpy()]
        return _without_numbers(codes)

    def _codes(self, context: str) -> list[int]:
        columns = columns_of(self._fields, [json.loads(context)])
        return [self._vocabulary.codes(f"context.{name}", values).item() for name, values in columns.items()]


def _without_numbers(codes: Array) -> Encoded:
    return Encoded(codes, np.zeros((len(codes), 0), np.float32))
