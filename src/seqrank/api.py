"""The Python API: run the pipeline, load the champion, and rank."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from seqrank.core.config_resolution import resolve_config
from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.release.registry import Registry, Version

OptionalPath = str | Path | None


class RankedItem(NamedTuple):
    item_id: str
    score: float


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
        from seqrank.serving.runtime.model_loader import ModelLoader

        self._limits, loader = workspace.config().serving, ModelLoader(workspace, None)
        if (champion := Registry(workspace).read().champion_name) is None:
            raise InputError(f"{workspace} has no champion. `seqrank status` says why.")
        # The service would fall back on an earlier champion, but a Python caller gets an error.
        if (loaded := loader.next(None)) is None or champion in loader.refused:
            cause = loader.refused.get(champion) or loader.fault or "No features are published."
            raise SeqrankError(f"The champion of {workspace} cannot be loaded. {cause}")
        self._features, self._model = loaded.features, loaded.champion
        self.objectives = objective_names(self._model.ranker.bundle.card.contract)
        self.version, self.model = self._model.version, self._model.ranker.bundle.card.model

    def rank(
        self,
        user_id: str | int,
        item_ids: Iterable[str | int],
        context: Mapping[str, Any] | None = None,
        timestamp: datetime | str | float | None = None,
        item_context: Mapping[str | int, Mapping[str, Any]] | None = None,
        objective: str | Mapping[str, float] | None = None,
    ) -> list[RankedItem]:
        """Returns the available items, best first, with the scores that `POST /rank` would give now."""
        from seqrank.scoring.objectives import weights_for
        from seqrank.serving.api.request_parsing import RequestParser, identifier, identifiers
        from seqrank.serving.schemas import HttpError

        if isinstance(item_ids, str):
            raise InputError("item_ids must be a list of ids, and not one text.")
        if objective is not None:
            weights_for(self._model.ranker.bundle.card.contract, objective)
        consumer, journal = self._features.consumer, self._features.journal
        parser = RequestParser(consumer.rules, self._limits)
        try:
            user_id, asked = identifier(user_id, "user_id"), identifiers(list(item_ids), "item_ids")
            fields = parser.fields("impressions", context, "context")
            by_id = {str(item_id): own for item_id, own in (item_context or {}).items()}
            own_fields = parser.by_item("impressions", by_id, "item_context")
            time = parser.now if timestamp is None else parser.time("impressions", timestamp, "timestamp")
        except HttpError as refusal:
            raise InputError(str(refusal)) from None
        while journal and (entries := journal.read(consumer.offset)):
            consumer.apply(entries)
        if not (asked := [each for each in asked if each not in consumer.availability.unavailable]):
            return []
        user = self._model.reader.read(user_id, consumer.published.journal_offset)
        user = user.merged(consumer.pending.of_user(user_id))
        scores = self._model.ranker.rank(
            user, asked, fields, user.history.after(time), None, own_fields, objective
        ).scores
        return sorted(map(RankedItem, asked, scores.tolist(), strict=False), key=lambda each: -each.score)
