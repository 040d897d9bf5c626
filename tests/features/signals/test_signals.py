"""Counters and similarities against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqrank.core.clock import HOUR, MINUTE
from seqrank.core.config.features import SimilarityConfig
from seqrank.features.counters.decayed import ANY, FOREVER, Counters
from seqrank.features.data.tables import Stream
from seqrank.features.signals import pairwise, sessions
from seqrank.features.signals.registry import signal_columns
from seqrank.features.similarity import covisitation, svd

CHANNELS = [(ANY, 1), (ANY, FOREVER), (1, 24)]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 48 * HOUR), st.integers(0, 1)), min_size=1, max_size=20
    )
)
def test_counters_equal_their_definition_in_any_order_of_arrival(events):
    counters = Counters.empty(CHANNELS)
    for item, time, kind in events:
        counters.add(Stream(np.array([item], np.int32), np.array([time]), np.array([kind], np.int32)))
    readings, watermark = (
        counters.read(np.array([0, 1, 2, 3, 99], np.int32)),
        max(time for _, time, _ in events),
    )
    for item in range(5):
        own = [(time, kind) for each, time, kind in events if each == item]
        expected = [
            sum(0.5 ** ((watermark - time) / (hours * HOUR)) for time, kind in own if counted in (ANY, kind))
            for counted, hours in CHANNELS
        ]
        ages = [watermark - min(own)[0], watermark - max(own)[0]] if own else [-1, -1]
        assert [*readings.counts[item], *readings.ages[item]] == pytest.approx(
            [*expected, *ages], rel=1e-6, abs=1e-9
        )


def dense(neighbours):
    items = len(neighbours.offsets) - 1
    matrix = np.zeros((items, items))
    matrix[np.repeat(np.arange(items), np.diff(neighbours.offsets)), neighbours.item] = neighbours.weight
    return matrix


def test_covisits_and_vectors_equal_their_definitions(sampled_dataset):
    touches, cut = sampled_dataset.timeline.first_interactions, sampled_dataset.windows.validation_from
    snapshot = sampled_dataset.log.similarity(cut, SimilarityConfig(neighbours=1000, window=5, rank=16))
    items, earlier = len(snapshot.vectors), touches.time < cut
    owner = np.repeat(np.arange(len(touches.offsets) - 1), np.diff(touches.offsets))
    touched = np.zeros((owner.max() + 1, items))
    touched[owner[earlier], touches.item[earlier]] = 1
    covisited, next_items = np.zeros((2, items, items))
    for user in range(len(touched)):
        sequence = touches.item[earlier & (owner == user)]
        for i, j in zip(*np.triu_indices(len(sequence), 1), strict=True):
            covisited[sequence[i], sequence[j]] += (j - i <= 5) / np.sqrt(j - i)
            next_items[sequence[i], sequence[j]] += (j - i <= covisitation.FOLLOW_WINDOW) / (j - i) ** 2
    scale = np.sqrt(np.outer(*[touched.sum(0) + covisitation.SHRINK] * 2))
    np.testing.assert_allclose(dense(snapshot.covisited), (covisited + covisited.T) / scale, rtol=1e-5)
    np.testing.assert_allclose(dense(snapshot.next_items), next_items / scale, rtol=1e-5)

    damped = touched / np.sqrt(np.outer(touched.sum(1) + svd.DAMPING, touched.sum(0) + svd.DAMPING))
    _, strengths, directions = np.linalg.svd(damped, full_matrices=False)
    exact = directions[:4].T * strengths[:4] ** 2
    exact /= np.maximum(np.linalg.norm(exact, axis=1, keepdims=True), 1e-12)
    np.testing.assert_allclose(snapshot.coarse @ snapshot.coarse.T, exact @ exact.T, atol=0.02)


def test_relations_and_their_summaries_equal_their_definitions(shop_dataset):
    requests, replay = shop_dataset.requests(shop_dataset.windows.gate[:30]), shop_dataset.replay()
    batch, snapshot = (
        next(replay.batches(requests)),
        replay.snapshot_index.snapshot(shop_dataset.windows.gate_from),
    )
    families = [family.name for family in pairwise.RELATIONS]
    size, events = len(shop_dataset.timeline.items), shop_dataset.timeline.events
    covisited = np.pad(dense(snapshot.covisited), (0, size - len(snapshot.vectors)))
    vectors = np.pad(snapshot.vectors, ((0, size - len(snapshot.vectors)), (0, 0)))
    lists = covisited / np.maximum(np.linalg.norm(covisited, axis=1, keepdims=True), 1e-6)
    starts, lengths = events.histories(requests.user, requests.time, shop_dataset.contract.history)
    at = {each.name: columns for each, columns in signal_columns(shop_dataset.contract)}
    assert lengths.max() > 1
    for r in np.flatnonzero(lengths):
        inputs, past = batch.part(r, r + 1), events.item[starts[r] : starts[r] + lengths[r]]
        asked = requests.item[requests.offsets[r] : requests.offsets[r + 1]]
        relations, same = inputs.relations.reshape(len(past), len(asked), -1), past[:, None] == asked
        np.testing.assert_array_equal(relations[:, :, pairwise.SAME_ITEM], same)
        np.testing.assert_allclose(
            relations[:, :, pairwise.COVISITED], np.sqrt(covisited[past][:, asked]), atol=1e-6
        )
        np.testing.assert_allclose(
            relations[:, :, pairwise.CLOSENESS], vectors[past] @ vectors[asked].T * ~same, atol=1e-5
        )
        same_value = inputs.event_codes[:, 1, None] == inputs.candidate_codes[:, 1]
        np.testing.assert_array_equal(
            relations[:, :, pairwise.FIXED_RELATIONS], same_value & (inputs.candidate_codes[:, 1] > 1)
        )

        summaries = np.hstack(
            [
                inputs.signals[:, at]
                for each, at in signal_columns(shop_dataset.contract)
                if each.family in families
            ]
        ).reshape(len(asked), len(pairwise.SUMMARIES), -1)
        fading = pairwise.FADING ** np.arange(len(past))[::-1]
        np.testing.assert_allclose(summaries[:, pairwise.MEAN], relations.mean(0), atol=1e-5)
        np.testing.assert_allclose(summaries[:, pairwise.RECENT], np.average(relations, 0, fading), atol=1e-5)
        np.testing.assert_allclose(summaries[:, pairwise.NEWEST], relations[-1], atol=1e-6)
        np.testing.assert_allclose(
            inputs.signals[:, at["shared_neighbours"].start],
            np.sqrt(lists[asked] @ lists[past].mean(0)),
            atol=1e-5,
        )


def test_missed_sessions_are_those_finished_since_a_candidate_appeared():
    # Two events 9 hours ago, one 3 hours ago, and two in the visit that is going on. The second user is new.
    gaps = np.array([9 * 60 + 5, 9 * 60, 3 * 60, 25, 1]) * MINUTE
    ages = np.array([12, 6, 2, 12], np.float64) * HOUR
    found = sessions.count_sessions(np.array([0, 5, 5]), gaps, np.array([0, 3, 4]), ages)
    np.testing.assert_allclose(found, [[2, 1 / 2 + 1 / 4, 3], [1, 1 / 2, 1], [0, 0, 0], [0, 0, 0]])
