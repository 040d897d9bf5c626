import numpy as np
import pytest

from seqrank.features.counters.recent_events import WINDOW, RecentEvents


@pytest.mark.parametrize("size", [50, 2 * WINDOW])
def test_the_window_holds_the_newest_events_whatever_their_order_of_arrival(size):
    random, recent = np.random.default_rng(size), RecentEvents()
    rows = random.integers([size // 4, 9, 5], size=(size, 3))
    for part in np.split(rows, np.sort(random.integers(size, size=20))):
        recent.apply(*part.T)
        assert len(recent.window) <= WINDOW
    recent.apply(*rows[:10].T, -1)
    recent.apply(*rows[10:20].T, 0)
    assert recent.window.tolist() == sorted(rows[10:].tolist())[-WINDOW:]
