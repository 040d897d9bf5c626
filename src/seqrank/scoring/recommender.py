"""Builds a page of items for one request. The service, the Python API and `seqrank recommend` all call it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count, islice
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from seqrank.core import clock
from seqrank.core.config.serving import ServingConfig
from seqrank.features.data.arrays import Array
from seqrank.features.encoding.vocabulary import BEHAVIOR
from seqrank.features.online.availability import Availability
from seqrank.features.online.catalogue import Catalogue, Condition, Described
from seqrank.features.online.seen_items import SeenItems
from seqrank.features.online.user_features import NAN, UserFeatures, UserHistory
from seqrank.scoring.exploration import NewItems
from seqrank.scoring.objectives import Blend
from seqrank.scoring.page_rules import PageRules, Quotas, boosted
from seqrank.scoring.ranker import Ranker, ScoredRequest
from seqrank.scoring.retrieval import Retriever

RETRIEVALS = 2  # for one page. Any more candidates are taken evenly from the items that are left.
EXTRA_CANDIDATES = 30  # for the boosts, and for each attribute of an anchor that nobody has visited
ALIKE_FIELDS = 4  # the most such attributes
SPARE_NEW_ITEMS = 10  # drawn for each place that explores, since `max_per` may turn some away


class Query(NamedTuple):
    """What the scores depend on, besides the items."""

    user: UserFeatures
    time: int
    context: Mapping[str, Any] = {}
    attributes: Described = {}
    item_context: Described = {}
    objective: Blend = None


class Selection(NamedTuple):
    """What /recommend is asked for, beyond the rules that /rank takes too."""

    top_k: int
    exclude: Sequence[str] = ()
    exclude_seen: bool | Collection[str] = True  # all the user's events, none, or those with these behaviours
    anchor_items: Sequence[str] = ()
    explore: float = 0
    clicks: Collection[str] | None = None  # the behaviours that show interest; None means all


class Page:
    """The candidates that were scored for one request, and those of them that were chosen."""

    def __init__(
        self, ranker: Ranker | Retriever, catalogue: Catalogue, query: Query, rules: PageRules
    ) -> None:
        self._ranker, self._catalogue, self._query, self._boosts = ranker, catalogue, query, rules.boosts
        self.quotas = Quotas(rules.max_per, catalogue, query.attributes)
        self.candidates: list[str] = []
        self.scores: list[float] = []  # with their boosts
        self.scored: ScoredRequest | None = None  # as the model gave them
        self.model_seconds = 0.0
        self.chosen: list[int] = []  # places in `candidates`, in the page's order
        self.explored: list[int] = []  # those of them that were chosen at random

    def items(self) -> list[tuple[str, float]]:
        return [(self.candidates[place], self.scores[place]) for place in self.chosen]

    def score(self, item_ids: Sequence[str]) -> list[int]:
        """Adds candidates. Returns their places, best first, with equal scores in the order given."""
        if not item_ids:
            return []
        started, query, first = perf_counter(), self._query, len(self.candidates)
        scored = self._ranker.rank(
            query.user,
            item_ids,
            query.context,
            query.time,
            query.attributes,
            query.item_context,
            query.objective,
        )
        self.model_seconds += perf_counter() - started
        scores = boosted(scored.scores, item_ids, self._boosts, self._catalogue, query.attributes)
        self.scored = self.scored.followed_by(scored) if self.scored else scored
        self.candidates += item_ids
        self.scores += scores.tolist()
        self.quotas.look_up(item_ids)
        return list(((-scores).argsort(kind="stable") + first).tolist())

    def fill(self, places: Iterable[int], size: int) -> None:
        """Chooses these candidates in turn, where `max_per` allows, until the page has `size` items."""
        admitted = (place for place in places if self.quotas.admit(self.candidates[place]))
        self.chosen += islice(admitted, size - len(self.chosen))


class Recommender:
    """Applies a request's rules around one model's retrieval and scores. It is not thread-safe."""

    def __init__(
        self, ranker: Ranker, catalogue: Catalogue, availability: Availability, seen_items: SeenItems
    ) -> None:
        self._ranker, self._retriever, self._ids = ranker, Retriever(ranker), ranker.items.ids
        self._catalogue, self._availability, self._seen_items = catalogue, availability, seen_items
        self._new_items = NewItems(ranker.items, ranker.state)

    def rank(self, query: Query, item_ids: Sequence[str], rules: PageRules, top_k: int | None = None) -> Page:
        """Orders the given items, without those that are unavailable or that the rules turn away."""
        if unavailable := self._availability.unavailable:
            item_ids = [each for each in item_ids if each not in unavailable]
        page = Page(self._ranker, self._catalogue, query, rules)
        if any(rules):
            self._catalogue.follow(clock.now())
        if rules.filter:
            passed = self._catalogue.passes(rules.filter, item_ids, query.attributes)
            item_ids = [item_ids[place] for place in np.flatnonzero(passed).tolist()]
        best_first, size = page.score(item_ids), min(top_k or len(item_ids), len(item_ids))
        if rules.max_per:
            page.fill(best_first, size)
        else:
            page.chosen = best_first[:size]
        return page

    def offered(self, rules: PageRules, selection: Selection) -> Array:
        """Returns [items] which may be on the page, whoever the user is."""
        if any(rules):
            self._catalogue.follow(clock.now())
        offered = self._catalogue.select(rules.filter, self._availability.offered())
        self._remove(offered, [*selection.exclude, *selection.anchor_items])
        return offered

    def recommend(
        self,
        query: Query,
        user_ids: Iterable[str],
        rules: PageRules,
        selection: Selection,
        limits: ServingConfig,
        offered: Array | None = None,
    ) -> Page:
        """Retrieves, scores and chooses a page of items. It is full whenever the rules allow enough items.

        `user_ids` are the ids under which the user's events were sent. A caller with many users passes
        `offered`, which is then computed once.
        """
        offered = self.offered(rules, selection) if offered is None else offered.copy()
        self._remove_seen(offered, query.user.history, user_ids, selection.exclude_seen)
        seeds = query.user.history.last(self._ranker.bundle.card.contract.history)
        if selection.anchor_items:
            time = max(query.time, self._ranker.state.activity.watermark + 1)  # as the ranker will move it
            seeds = self._anchor_events(selection, time - 1)
            history = query.user.history.before(time).followed_by(seeds)
            query = query._replace(user=query.user._replace(history=history))
        page, top_k = Page(self._retriever, self._catalogue, query, rules), selection.top_k
        positions = self._explore(page, query, selection, offered, limits) if selection.explore else []
        explored = page.chosen.copy()
        self._remove(offered, page.candidates)
        favoured = self._favoured(offered, rules, selection.anchor_items)
        size = max(limits.recommend_candidates, top_k)
        page.fill(self._best_first(page, seeds, offered, favoured, size), top_k)
        page.chosen = sorted(page.chosen[len(explored) :], key=lambda place: -page.scores[place])
        for position, place in zip(positions, explored, strict=True):
            page.chosen.insert(position, place)
        page.explored = explored
        return page

    def _best_first(
        self, page: Page, seeds: UserHistory, offered: Array, favoured: Sequence[Array], size: int
    ) -> Iterator[int]:
        """Yields the page's candidates. When they run out, it draws more that the page has room for."""
        left = offered
        for turn in count():
            if not left.any():
                return
            if turn < RETRIEVALS:
                drawn = self._retrieve(seeds, size, left)
            else:
                items = np.flatnonzero(left)
                drawn = self._ids.names(items[:: max(len(items) // size, 1)][:size])
            for mask in favoured if turn == 0 else ():
                drawn = list(dict.fromkeys([*drawn, *self._retrieve(seeds, EXTRA_CANDIDATES, mask)]))
            yield from page.score(drawn)
            left = self._catalogue.select(page.quotas.room, left)
            self._remove(left, drawn)

    def _favoured(self, offered: Array, rules: PageRules, anchor_items: Sequence[str]) -> list[Array]:
        """Returns masks of items that the usual candidates could miss, and so get a few of their own."""
        select, masks = self._catalogue.select, []
        if raised := [each.where for each in rules.boosts if each.factor > 1]:
            masks.append(np.any([select(where, offered) for where in raised], axis=0))
        if anchor_items and not self._has_neighbours(anchor_items[-1]):
            self._catalogue.follow(clock.now())
            fields = [each.name for each in self._ranker.bundle.card.contract.item_fields if each.slots]
            own = {field: frozenset(self._catalogue.values(field, anchor_items[-1:])[0]) for field in fields}
            alike = [Condition(field, values) for field, values in own.items() if values]
            masks += (select([condition], offered) for condition in alike[:ALIKE_FIELDS])
        return masks

    def _has_neighbours(self, item_id: str) -> bool:
        offsets, [item] = self._ranker.state.similarity.covisited.offsets, self._ids.numbers([item_id])
        return bool(item + 1 < len(offsets) and offsets[item + 1] > offsets[item])

    def _retrieve(self, seeds: UserHistory, size: int, offered: Array) -> list[str]:
        return self._retriever.draw(seeds, size, offered, lambda item_id: True, clock.now())

    def _explore(
        self, page: Page, query: Query, selection: Selection, offered: Array, limits: ServingConfig
    ) -> list[int]:
        """Starts the page with new items, and returns the positions that they should get, in order."""
        # Seeded, so that a user and a time have one answer, wherever it is computed.
        random = np.random.default_rng([query.user.key + 1, abs(query.time)])
        # Rounded at random, so that a share of 0.05 of 10 places is one place on every other page.
        places = int(selection.explore * selection.top_k + random.random())
        max_age = int(limits.new_item_hours * clock.HOUR)
        drawn = self._ids.names(self._new_items.sample(SPARE_NEW_ITEMS * places, offered, max_age, random))
        page.quotas.look_up(drawn)
        page.chosen = sorted(page.score(list(islice(filter(page.quotas.admit, drawn), places))))
        return sorted(random.choice(selection.top_k, len(page.chosen), replace=False).tolist())

    def _anchor_events(self, selection: Selection, time: int) -> UserHistory:
        """Returns the anchor items as if the user had just clicked each, in the site's most usual way."""
        by_frequency, clicks = self._ranker.bundle.vocabulary.values[BEHAVIOR], selection.clicks
        usual = next((each for each in by_frequency if clicks is None or each in clicks), "")
        size = len(item_ids := selection.anchor_items)
        return UserHistory(item_ids, [time] * size, [usual] * size, [NAN] * size, range(size))

    def _remove_seen(
        self, offered: Array, history: UserHistory, user_ids: Iterable[str], seen: bool | Collection[str]
    ) -> None:
        if not seen:
            return
        behaviors = None if isinstance(seen, bool) else seen
        for user_id in user_ids:
            offered[self._seen_items.of_user(user_id, behaviors)] = False
        # Only the history has the request's own events.
        events = zip(history.item_ids, history.behaviors, strict=True)
        self._remove(offered, [item_id for item_id, name in events if behaviors is None or name in behaviors])

    def _remove(self, mask: Array, item_ids: Sequence[str]) -> None:
        items = self._ids.numbers(item_ids)
        mask[items[items < len(mask)]] = False
