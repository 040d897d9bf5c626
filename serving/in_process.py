"""Answers as the service does, but in the caller's process: for the Python API and `seqrank recommend`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic import ValidationError

from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.journal.factory import redis_errors
from seqrank.core.workspace import Workspace
from seqrank.feature_repo.store.online_io import WHOLE_STORE, read_sync_marker
from seqrank.features.data.arrays import Array
from seqrank.features.online.user_features import UserFeatures
from seqrank.release.registry import Registry
from seqrank.scoring.objectives import Blend, weights_for
from seqrank.scoring.recommender import Page, Query, Selection
from seqrank.serving import schemas
from seqrank.serving.api.ranking_requests import ParsedRequest, parse_request, parse_selection
from seqrank.serving.api.responses import invalid_body
from seqrank.serving.runtime.model_loader import ModelLoader


class PreparedRequest(NamedTuple):
    """A body of /recommend, with all the work done that is the same for every user."""

    parsed: ParsedRequest
    objective: Blend
    selection: Selection
    offered: Array


class LoadedChampion:
    """The champion and its features. It only reads: it logs nothing, and takes no part in a trial."""

    def __init__(self, workspace: Workspace) -> None:
        self.limits, loader = workspace.config().serving, ModelLoader(workspace, None)
        if (champion := Registry(workspace).read().champion_name) is None:
            raise InputError(f"{workspace} has no champion. `seqrank status` says why.")
        # The service would fall back on an earlier champion, but this caller gets an error.
        if (loaded := loader.next(None)) is None or champion in loader.refused:
            cause = loader.refused.get(champion) or loader.fault or "No features are published."
            raise SeqrankError(f"The champion of {workspace} cannot be loaded. {cause}")
        self._store = loaded.features.consumer.published.store
        with redis_errors(self._store):
            # The service would answer as degraded. Here every user would silently look new.
            if read_sync_marker(loaded.features.feast, WHOLE_STORE) is None:
                raise SeqrankError(f"The online store of {workspace} is empty. `seqrank run` fills it again.")
        self.model, self.consumer = loaded.champion, loaded.features.consumer
        self.contract, self._journal = self.model.ranker.bundle.card.contract, loaded.features.journal

    @property
    def live_users(self) -> list[str]:
        """The users who have had an event since the last run."""
        return self.consumer.seen_items.live_users()

    def catch_up(self) -> None:
        """Applies the live rows that have arrived since the last call."""
        with redis_errors(self._store):
            while self._journal and (entries := self._journal.read(self.consumer.offset)):
                self.consumer.apply(entries)

    def users(self, user_ids: Sequence[str]) -> list[UserFeatures]:
        """Reads the users from the online store in one call, and adds their live rows and visitors."""
        links = [link for user_id in user_ids for link in self.consumer.links.live(user_id)]
        ids = list(dict.fromkeys([*user_ids, *(link.visitor_id for link in links)]))
        with redis_errors(self._store):
            stored = self.model.reader.read_many(ids, self.consumer.published.journal_offset)
        pending = map(self.consumer.pending.of_user, ids)
        users = {each: user.merged(live) for each, user, live in zip(ids, stored, pending, strict=True)}
        for link in links:
            users[link.user_id] = link.merge(users[link.user_id], users[link.visitor_id])
        return [users[user_id] for user_id in user_ids]

    def prepare(self, body: Mapping[str, Any]) -> PreparedRequest:
        """Checks a body as /recommend does. Raises InputError where that would answer with a 422."""
        with as_input_errors():
            request = schemas.RecommendRequest.model_validate(body)
            parsed = parse_request(request, self.consumer.rules, self.limits)
            selection = parse_selection(request, parsed, self.consumer, self.limits)
        if request.objective is not None:
            weights_for(self.contract, request.objective)
        offered = self.model.recommender.offered(parsed.rules, selection)
        return PreparedRequest(parsed, request.objective, selection, offered)

    def recommend(self, request: PreparedRequest, user_ids: Sequence[str]) -> Iterator[Page]:
        """Yields each user's page."""
        parsed, objective, selection, offered = request
        for user_id, user in zip(user_ids, self.users(user_ids), strict=True):
            time, user = user.history.after(parsed.time), user.merged({"events": parsed.events})
            query = Query(user, time, parsed.context, parsed.attributes, objective=objective)
            yield self.model.recommender.recommend(
                query, self.consumer.ids_of(user_id), parsed.rules, selection, self.limits, offered
            )


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Turns what the service would refuse into an InputError with the same message."""
    try:
        yield
    except ValidationError as error:
        raise InputError(str(invalid_body(error))) from None
    except schemas.HttpError as refusal:
        raise InputError(str(refusal)) from None
