"""Joining a feed's one-item requests into slates."""

import numpy as np
import pytest

from seqrank.features.offline import feed_slates
from seqrank.features.offline.feed_slates import Slates, joined
from tests.workspaces import clubs_log, log_config, make_dataset


@pytest.fixture(scope="module")
def feed(tmp_path_factory):
    """Most requests have one item, and a tenth are slates."""
    log, folder = clubs_log(), tmp_path_factory.mktemp("feed")
    shown = log["impressions"]
    alone = shown.request_id % 10 > 0
    shown = shown.assign(
        request_id=np.where(alone, shown.index, shown.request_id),
        timestamp=shown.timestamp + alone * shown.index,
    )
    return make_dataset(log_config(folder, events=log["events"], impressions=shown), folder)


@pytest.mark.parametrize("seed", range(3))
def test_each_row_is_trained_once_for_its_own_user_and_never_on_later_features(feed, seed):
    window = feed.windows.training
    slates = Slates.of_impressions(window, feed.timeline, np.random.default_rng(seed))
    rows, counts = slates.take(np.random.default_rng(seed).permutation(len(slates)))
    apart = feed.requests(window[rows])
    together = joined(apart, counts)

    assert sorted(rows) == list(range(len(window)))
    assert len(together) < len(apart) / 3 and counts.max() <= feed_slates.MAX_ITEMS
    assert (together.item == apart.item).all() and (together.label == apart.label).all()
    assert (together.user.repeat(counts) == apart.user).all()
    assert (counts.repeat(counts)[apart.sizes > 1] == 1).all()
    moved = (apart.time - together.time.repeat(counts)).repeat(apart.sizes)
    age = apart.time.repeat(apart.sizes) - feed.timeline.first_seen[apart.item]
    assert (moved >= 0).all() and (2 * moved <= age).all()
