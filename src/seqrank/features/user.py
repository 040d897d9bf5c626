"""One user's features as raw values: what the online store holds."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class History(NamedTuple):
    """Parallel lists, oldest first: ordered by time, then key."""

    item_ids: Sequence[str] = ()
    times: Sequence[int] = ()
    behaviors: Sequence[str] = ()
    dwells: Sequence[float] = ()  # NaN where there is none
    keys: Sequence[int] = ()


class User(NamedTuple):
    history: History = History()
    profile: Mapping[str, Any] = {}
