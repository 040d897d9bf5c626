"""A simulated shop, for demos and tests.

Items belong to hidden styles, and styles to categories. A user follows two styles and a brand, which
drift; only their history gives them away. Items trend and fade, and new ones arrive every day.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from seqrank.core.clock import DAY, HOUR, MINUTE, SECOND, from_datetime
from seqrank.core.config.data import ShopConfig
from seqrank.core.schema import Table

SLATE = 8
STYLES_PER_CATEGORY = 3
BRANDS = 20
DAILY_DRIFT = 0.04
PAGES = ("home", "search", "product")
PAGE_LIFT = np.array([-0.3, 0.4, 0.0])
BEHAVIORS = ("view", "cart", "favourite", "buy")
TAGS = ("eco", "gift", "premium", "basic", "outdoor", "kids", "classic", "limited")


def simulate(config: ShopConfig, folder: Path) -> dict[Table, Path]:
    """Writes the shop's tables as Parquet. The first days are the same however many follow."""
    folder.mkdir(parents=True, exist_ok=True)
    writers: dict[Table, pq.ParquetWriter] = {}
    with ExitStack() as stack:
        for table, rows in _Shop(config).days():
            if table not in writers:
                writer = pq.ParquetWriter(folder / f"{table}.parquet", rows.schema)
                writers[table] = stack.enter_context(writer)
            writers[table].write_table(rows)
    return {table: folder / f"{table}.parquet" for table in writers}


@dataclass
class _Interactions:
    """Parallel arrays with one element for each time that a user viewed an item."""

    user: NDArray
    item: NDArray
    time: NDArray


class _Shop:
    def __init__(self, config: ShopConfig) -> None:
        self.config = config
        # One stream, drawn from in day order, so that no day depends on a later one.
        self.random: Generator = np.random.default_rng(config.seed)
        self.styles = STYLES_PER_CATEGORY * max(2, round(config.items**0.5 / 2))
        self.taste = self.random.integers(self.styles, size=(config.users, 2))
        self.loyalty = self.random.integers(BRANDS, size=config.users)
        self.budget = self.random.normal(size=config.users)
        self.activity = self.random.gamma(2.0, 0.5, size=config.users)
        self.style = self.brand = np.zeros(0, np.int64)
        self.luxury = self.quality = self.trend = self.weight = np.zeros(0)

    def days(self) -> Iterator[tuple[Table, pa.Table]]:
        yield "users", self._profiles()
        opening = from_datetime(datetime.combine(self.config.start, datetime.min.time()))
        for day in range(self.config.days):
            midnight = opening + day * DAY
            count = max(1, self.config.items // 100) if day else self.config.items
            yield "items", self._launch(count, midnight if day else None)
            self._drift()
            impressions, clicks = self._show(midnight, day)
            if self.config.impressions:
                yield "impressions", impressions
            yield "events", self._act(clicks, self._browse(midnight))

    def _profiles(self) -> pa.Table:
        users = self.config.users
        tier = np.digitize(self.budget + self.random.normal(size=users) * 0.5, [-0.5, 0.5])
        return pa.table(
            {
                "user_id": _names("u", np.arange(users)),
                "segment": pa.array(["saver", "regular", "premium"]).take(tier),
                "age": self.random.integers(18, 70, size=users).astype(float),
            }
        )

    def _launch(self, count: int, moment: int | None) -> pa.Table:
        random, ids = self.random, len(self.style) + np.arange(count)
        # The first items fill every style, so that none is ever empty.
        style = np.where(ids < self.styles, ids, random.integers(self.styles, size=count))
        brand, luxury = random.integers(BRANDS, size=count), random.normal(size=count)
        self.style, self.brand = np.append(self.style, style), np.append(self.brand, brand)
        self.luxury = np.append(self.luxury, luxury)
        self.quality = np.append(self.quality, random.normal(size=count) * 0.6)
        self.trend = np.append(self.trend, np.full(count, 0.0 if moment is None else 1.0))
        tagged = random.random((count, len(TAGS))) < 0.12
        tagged[np.arange(count), style % len(TAGS)] = True
        offsets = np.append(0, tagged.sum(1).cumsum())
        return pa.table(
            {
                "item_id": _names("i", ids),
                "valid_from": pa.array([moment] * count, pa.timestamp("ms")),
                "category": _names("c", style // STYLES_PER_CATEGORY),
                "brand": _names("b", brand),
                "price": _price(luxury),
                "tags": pa.ListArray.from_arrays(offsets, pa.array(TAGS).take(tagged.nonzero()[1])),
            }
        )

    def _drift(self) -> None:
        moved = self.random.random(self.taste.shape) < DAILY_DRIFT
        self.taste[moved] = self.random.integers(self.styles, size=moved.sum())
        self.trend = 0.8 * self.trend + 0.3 * self.random.normal(size=len(self.trend))
        self.weight = np.exp(self.quality + self.trend)

    def _visits(self, midnight: int, rate: float) -> tuple[NDArray, NDArray]:
        """Draws the day's visitors and their times. Every visit ends before the next midnight."""
        user = np.repeat(np.arange(self.config.users), self.random.poisson(self.activity * rate))
        time = midnight + MINUTE + (self.random.beta(2, 1.6, len(user)) * (DAY - HOUR)).astype(np.int64)
        order = np.argsort(time, kind="stable")
        return user[order], time[order]

    def _pick(self, user: NDArray, personal: float) -> NDArray:
        """Draws a popular item for each user: with chance `personal`, from a style that they follow."""
        order = np.argsort(self.style, kind="stable")
        mass = np.append(0, self.weight[order].cumsum())
        edges = mass[np.searchsorted(self.style[order], np.arange(self.styles + 1))]
        style = self.taste[user, self.random.integers(2, size=len(user))]
        own = self.random.random(len(user)) < personal
        low, high = np.where(own, edges[style], 0), np.where(own, edges[style + 1], mass[-1])
        found = np.searchsorted(mass, self.random.uniform(low, high), side="right") - 1
        return order[found.clip(max=len(order) - 1)]

    def _appeal(self, user: NDArray, item: NDArray) -> NDArray:
        """Returns the log odds of a click on an item that the user noticed."""
        style, taste = self.style[item, None], self.taste[user]
        return (
            -2.6
            + 1.8 * (taste == style).any(1)
            + 0.9 * (taste // STYLES_PER_CATEGORY == style // STYLES_PER_CATEGORY).any(1)
            + 1.0 * (self.loyalty[user] == self.brand[item])
            - 0.3 * np.abs(self.budget[user] - self.luxury[item])
            + 0.4 * (self.quality[item] + self.trend[item])
        )

    def _show(self, midnight: int, day: int) -> tuple[pa.Table, _Interactions]:
        visitor, moment = self._visits(midnight, rate=1.0)
        page = self.random.integers(len(PAGES), size=len(visitor))
        request = np.repeat(np.arange(len(visitor)), SLATE)
        item = self._pick(visitor[request], personal=0.25)
        # A slate shows an item once.
        slot = np.sort(np.unique(request * len(self.style) + item, return_index=True)[1])
        request, item, position = request[slot], item[slot], slot % SLATE
        user, time = visitor[request], moment[request]
        chance = _sigmoid(self._appeal(user, item) + PAGE_LIFT[page[request]]) / (1 + 0.15 * position)
        clicked = self.random.random(len(item)) < chance
        shown = pa.table(
            {
                "request_id": _names(f"r{day}-", request),
                "user_id": _names("u", user),
                "item_id": _names("i", item),
                "timestamp": time,
                "label": clicked.astype(np.int8),
                "position": position.astype(np.int32),
                "page": pa.array(PAGES).take(page[request]),
            }
        )
        delay = self.random.integers(SECOND, MINUTE, size=clicked.sum())
        return shown, _Interactions(user[clicked], item[clicked], time[clicked] + delay)

    def _browse(self, midnight: int) -> _Interactions:
        """Draws views that no impression led to, in short sessions."""
        visitor, moment = self._visits(midnight, rate=0.3)
        visit = np.repeat(np.arange(len(visitor)), self.random.integers(1, 5, size=len(visitor)))
        time = moment[visit] + self.random.integers(10 * MINUTE, size=len(visit))
        return _Interactions(visitor[visit], self._pick(visitor[visit], personal=0.8), time)

    def _act(self, *sources: _Interactions) -> pa.Table:
        """Returns the views and what follows them. Liked items are viewed longer and bought more often."""
        user = np.concatenate([source.user for source in sources])
        item = np.concatenate([source.item for source in sources])
        time = np.concatenate([source.time for source in sources])
        liking = _sigmoid(self._appeal(user, item))
        dwell = np.round(self.random.lognormal(2.5 + 2.5 * liking, 0.6).clip(1, 900), 1)
        luck = self.random.random((3, len(user)))
        carted = luck[0] < 0.3 * liking
        taken = [np.ones_like(carted), carted, luck[1] < 0.15 * liking, carted & (luck[2] < 0.5)]
        behavior, view = np.nonzero(taken)
        when = time[view] + (behavior > 0) * (dwell[view] * SECOND).astype(np.int64) + behavior * SECOND
        return pa.table(
            {
                "user_id": _names("u", user[view]),
                "item_id": _names("i", item[view]),
                "timestamp": when,
                "behavior": pa.array(BEHAVIORS).take(behavior),
                "dwell": pa.array(dwell[view], mask=behavior > 0),
                "value": pa.array(_price(self.luxury[item[view]]), mask=behavior != BEHAVIORS.index("buy")),
            }
        ).sort_by("timestamp")


def _price(luxury: NDArray) -> NDArray:
    return np.round(np.exp(3 + 0.6 * luxury), 2)


def _sigmoid(odds: NDArray) -> NDArray:
    return 1 / (1 + np.exp(-odds))


def _names(prefix: str, numbers: ArrayLike) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")
