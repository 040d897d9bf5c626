"""The Python API: run the pipeline, load the champion, and rank or recommend."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from seqrank.core.config_resolution import resolve_config
from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace
from seqrank.release.registry import Version

OptionalPath = str | Path | None


class RankedItem(NamedTuple):
    item_id: str
    score: float

    @property
    def explored(self) -> bool:
        """Whether `explore` put the item on the page."""
        return isinstance(self, ExploredItem)


class ExploredItem(RankedItem):
    __slots__ = ()


def run(
    config: OptionalPath = None,
    *,
    workdir: OptionalPath = None,
    events: OptionalPath = None,
    impressions: OptionalPath = None,
    items: OptionalPath = None,
    users: OptionalPath = None,
    overrides: Iterable[str] = (),
) -> Version:
    """Runs the pipeline, as `seqrank run` does. Returns the challenger's version, promoted or not."""
    from seqrank.pipelines.local import run_pipeline

    given = {"workdir": workdir, "events": events, "impressions": impressions, "items": items, "users": users}
    texts = {name: str(value) for name, value in given.items() if value}
    return run_pipeline(resolve_config(str(config) if config else None, list(overrides), **texts))


def load_champion(workdir: OptionalPath = None) -> Champion:
    """Loads the champion into this process, by default from the workspace that params.yaml names."""
    return Champion(Workspace(workdir or resolve_config().workdir))


class Champion:
    """Ranks with a workspace's champion. It is not thread-safe, and keeps its version after a promotion."""

    def __init__(self, workspace: Workspace) -> None:
        from seqrank.scoring.objectives import objective_names
        from seqrank.serving.in_process import LoadedChampion

        self._loaded = loaded = LoadedChampion(workspace)
        self.objectives = objective_names(loaded.contract)
        self.version, self.model = loaded.model.version, loaded.model.ranker.bundle.card.model

    def rank(
        self,
        user_id: str | int,
        item_ids: Iterable[str | int],
        context: Mapping[str, Any] | None = None,
        timestamp: datetime | str | float | None = None,
        item_context: Mapping[str | int, Mapping[str, Any]] | None = None,
        objective: str | Mapping[str, float] | None = None,
        *,
        filter: Mapping[str, Any] | None = None,
        boost: Iterable[Mapping[str, Any]] | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> list[RankedItem]:
        """Returns the available items, best first, with the scores that `POST /rank` would give now."""
        from seqrank.scoring.objectives import weights_for
        from seqrank.scoring.recommender import Query
        from seqrank.serving.api.ranking_requests import parse_page_rules
        from seqrank.serving.api.request_parsing import RequestParser, identifier, identifiers
        from seqrank.serving.in_process import as_input_errors
        from seqrank.serving.schemas import PageRules

        loaded = self._loaded
        if isinstance(item_ids, str):
            raise InputError("item_ids must be a list of ids, and not one text.")
        if objective is not None:
            weights_for(loaded.contract, objective)
        parser = RequestParser(loaded.consumer.rules, loaded.limits)
        with as_input_errors():
            user_id, asked = identifier(user_id, "user_id"), identifiers(list(item_ids), "item_ids")
            fields = parser.fields("impressions", context, "context")
            by_id = {str(item_id): own for item_id, own in (item_context or {}).items()}
            own_fields = parser.by_item("impressions", by_id, "item_context")
            time = parser.now if timestamp is None else parser.time("impressions", timestamp, "timestamp")
            given = PageRules.model_validate({"filter": filter, "boost": boost, "max_per": max_per})
            rules = parse_page_rules(given, loaded.consumer.rules)
        loaded.catch_up()
        [user] = loaded.users([user_id])
        query = Query(user, user.history.after(time), fields, {}, own_fields, objective)
        return [RankedItem(*each) for each in loaded.model.recommender.rank(query, asked, rules).items()]

    def recommend(
        self,
        user_id: str | int | None = None,
        top_k: int = 10,
        *,
        timestamp: datetime | str | float | None = None,
        **fields: Any,
    ) -> list[RankedItem]:
        """Returns the page that `POST /recommend` would give now. `fields` are any others of its body."""
        if "explain" in fields:
            raise InputError("explain: only the service gives explanations.")
        time = timestamp.isoformat() if isinstance(timestamp, datetime) else timestamp
        self._loaded.catch_up()
        request = self._loaded.prepare({"user_id": user_id, "top_k": top_k, "timestamp": time, **fields})
        [page] = self._loaded.recommend(request, [request.parsed.user_id])
        kinds = (ExploredItem if place in page.explored else RankedItem for place in page.chosen)
        return [kind(*each) for kind, each in zip(kinds, page.items(), strict=True)]
