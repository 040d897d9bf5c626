"""Scores live requests, with a bundle and the in-memory item state that it reads."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seqrank.core.errors import SeqrankError
from seqrank.features.contract import FieldSpec, Owner
from seqrank.features.data.arrays import Array
from seqrank.features.encoding.content_encoder import Content, RequestContent, take
from seqrank.features.encoding.context_encoder import ContextEncoder
from seqrank.features.encoding.item_encoder import ItemEncoder, columns_of
from seqrank.features.encoding.vocabulary import BEHAVIOR, Encoded
from seqrank.features.online.item_snapshot import ItemState
from seqrank.features.online.item_updates import LiveItems
from seqrank.features.online.user_features import UserFeatures, UserHistory
from seqrank.features.signals.assemble import assemble
from seqrank.features.signals.raw_features import Audiences, CandidateFeatures, Exposures, Histories, UserRows
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.objectives import Blend

_ONLY_REQUEST = np.zeros(1, np.int64)


class ScoredRequest(NamedTuple):
    scores: Array  # [C] in the order asked
    history: UserHistory  # the events that the model saw
    attention: Array  # [T, C]
    unknown_items: int  # candidates of which nothing is known

    def followed_by(self, more: ScoredRequest) -> ScoredRequest:
        """Appends other candidates of the same request."""
        scores, attention = np.append(self.scores, more.scores), np.hstack([self.attention, more.attention])
        return ScoredRequest(scores, self.history, attention, self.unknown_items + more.unknown_items)


class Ranker:
    def __init__(self, bundle: Bundle, items: ItemState | LiveItems) -> None:
        self.bundle, self._contract, self._vocabulary = bundle, bundle.card.contract, bundle.vocabulary
        spec = self._contract.state
        self.items = items if isinstance(items, LiveItems) else LiveItems([(spec, items)])
        if (state := self.items.state(spec)) is None:
            raise SeqrankError(f"The item state {spec.version}, which this model reads, is not published.")
        self.state, self._audiences = state, self.items.audiences[spec.version]
        self.item_encoder = ItemEncoder(self._contract, self._vocabulary, state.items)
        self.item_encoder.content_encoder.load()
        self._context_encoder = ContextEncoder(self._contract, self._vocabulary)
        self._applied_changes = 0

    def rank(
        self,
        user: UserFeatures,
        item_ids: Sequence[str],
        context: Mapping[str, Any],
        time: int,
        attributes: Mapping[str, Mapping[str, Any]] | None = None,
        item_context: Mapping[str, Mapping[str, Any]] | None = None,
        objective: Blend = None,
        evidence: Array | None = None,
    ) -> ScoredRequest:
        """Scores the items for a user.

        A `time` before the counters' watermark is moved to just after it, since counters cannot be rewound.

        `attributes` describes items that the catalogue does not, for this request only. `item_context` holds,
        by item, context that takes the place of the request's. `evidence` is for `Bundle.run`.
        """
        contract, state = self._contract, self.state
        self.follow()
        time = max(time, state.activity.watermark + 1)
        past = user.history.before(time).last(contract.events_read)
        shown = user.exposures.before(time).last(contract.user_exposures)
        # One lookup serves the events, the exposures and the candidates.
        every, times = (
            [*past.item_ids, *shown.item_ids, *item_ids],
            np.array([*past.times, *shown.times], np.int64),
        )
        of_events, of_exposures = slice(0, len(past.times)), slice(len(past.times), len(times))
        numbers, before = self.items.ids.numbers(every), np.full(len(every), time)
        before[: len(times)] = times + 1
        described = self._described(every, numbers, before, attributes)
        encoded, items = self._lookup(numbers, before, described), numbers[len(times) :]
        events = Histories(
            np.array([len(past.times)]),
            numbers[of_events],
            times[of_events],
            self._vocabulary.codes(BEHAVIOR, past.behaviors),
            np.array(past.dwells, np.float32),
            encoded.take(of_events),
        )
        exposures = Exposures(
            np.array([len(shown.times)]),
            numbers[of_exposures],
            times[of_exposures],
            encoded.take(of_exposures),
            self._context_encoder.encode(shown.behaviors),
        )
        candidates = CandidateFeatures(
            np.array([len(items)]),
            items,
            encoded.take(slice(len(times), None)),
            self._context(item_ids, context, item_context),
            state.activity.read(items),
            state.exposures.read(items) if contract.state.exposures else None,
            Audiences(self._audiences.read(items), state.similarity.tastes.of_users(np.array([user.key])))
            if contract.reads_audiences
            else None,
        )
        profile = self._encode("user", contract.user_fields, user.profile)
        snapshots = [(state.similarity, _ONLY_REQUEST)]
        content = RequestContent()
        if contract.content:
            attended = np.arange(of_events.stop)[-contract.history :]
            places = np.append(attended, np.arange(len(times), len(every)))
            own = {at: described[place] for at, place in enumerate(places.tolist()) if place in described}
            of_items = self.item_encoder.content(numbers[places], before[places], own)
            content = RequestContent(
                take(of_items, slice(len(attended))),
                take(of_items, slice(len(attended), None)),
                self._context_content(item_ids, context, item_context or {}),
                self.item_encoder.content_encoder.encode("user", [user.profile]),
            )
        batch = assemble(
            contract, np.array([time]), UserRows(events, exposures, profile), candidates, snapshots, content
        )
        scores, attention = self.bundle.run(batch.inputs, objective, evidence)
        unknown_items = int(np.count_nonzero(items >= len(self.items.ids)))
        return ScoredRequest(scores, past.last(contract.history), attention, unknown_items)

    def follow(self) -> None:
        """Applies the changes to item attributes that were recorded since the last call."""
        if changes := self.items.changes[self._applied_changes :]:
            self.item_encoder.add_versions(changes)
            self._applied_changes += len(changes)

    def _context(
        self, item_ids: Sequence[str], shared: Mapping[str, Any], own: Mapping[str, Mapping[str, Any]] | None
    ) -> Encoded:
        fields = self._contract.context_fields
        if own:
            rows = [{**shared, **own.get(item_id, {})} for item_id in item_ids]
            return self._vocabulary.encode("context", fields, columns_of(fields, rows), len(rows))
        codes, numbers = self._encode("context", fields, shared)
        return Encoded(codes.repeat(len(item_ids), 0), numbers.repeat(len(item_ids), 0))

    def _context_content(
        self, item_ids: Sequence[str], shared: Mapping[str, Any], own: Mapping[str, Mapping[str, Any]]
    ) -> Content:
        """Encodes the request's text and vectors once, and again for each item that has its own."""
        names = {field.name for field in self._contract.content_of("context")}
        apart = (
            [at for at, item_id in enumerate(item_ids) if names & own.get(item_id, {}).keys()] if own else []
        )
        rows, contexts = np.zeros(len(item_ids), np.int64), ({**shared, **own[item_ids[at]]} for at in apart)
        rows[apart] = np.arange(len(apart)) + 1
        return take(self.item_encoder.content_encoder.encode("context", [shared, *contexts]), rows)

    def _encode(self, owner: Owner, fields: Sequence[FieldSpec], row: Mapping[str, Any]) -> Encoded:
        return self._vocabulary.encode(owner, fields, columns_of(fields, [row]), 1)

    def _described(
        self, ids: Sequence[str], numbers: Array, before: Array, given: Mapping[str, Mapping[str, Any]] | None
    ) -> dict[int, Mapping[str, Any]]:
        """Returns the given attributes, by place, of the items that the catalogue does not describe."""
        if not given:
            return {}
        places = np.flatnonzero(~self.item_encoder.has_version(numbers, before)).tolist()
        return {place: given[ids[place]] for place in places if ids[place] in given}

    def _lookup(self, numbers: Array, before: Array, described: Mapping[int, Mapping[str, Any]]) -> Encoded:
        encoded = self.item_encoder.lookup(numbers, before)
        if places := list(described):
            own = self.item_encoder.encode(list(described.values()))
            encoded.codes[places, 1:], encoded.numbers[places] = own
        return encoded
