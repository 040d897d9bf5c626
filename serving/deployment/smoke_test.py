"""Tests a bundle in a temporary service, before any traffic reaches it."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError

import numpy as np
from pydantic import ValidationError

from seqrank.core.clock import MAX_TIME
from seqrank.core.config import Config
from seqrank.core.errors import SeqrankError
from seqrank.core.schema import SEPARATOR
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import require_published
from seqrank.core.workspace.manifest import Manifest, locate
from seqrank.feature_repo.publishing.materialize import indexed_ids
from seqrank.feature_repo.publishing.publisher import row_index_folder
from seqrank.feature_repo.store.client import open_store
from seqrank.feature_repo.store.online_io import UserReader
from seqrank.feature_repo.views import UserViews
from seqrank.features.contract import Contract
from seqrank.features.online.item_snapshot import load_state
from seqrank.features.online.stream_bootstrap import ParsingRules
from seqrank.ingest.duckdb_session import scan, session
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.objectives import score_gap
from seqrank.scoring.ranker import Ranker
from seqrank.serving import schemas
from seqrank.serving.api.request_parsing import identifiers
from seqrank.serving.deployment.ephemeral_server import ephemeral_service
from seqrank.serving.deployment.launch import call

UNKNOWN_USER = "seqrank-smoke-test"
TOLERANCE = 1e-5
USERS, REQUESTS, CANDIDATES = 5, 20, 50


class ProbeRequest(NamedTuple):
    user_id: str
    candidates: dict[str, dict[str, Any]]  # each item's context, as the log has it

    def body(self, time: int) -> dict[str, Any]:
        """Returns the /rank body. Context that all candidates share is sent once, as a site would send it."""
        first, *others = self.candidates.values()
        shared = {
            name: value for name, value in first.items() if all(each.get(name) == value for each in others)
        }
        own = {
            item_id: {name: value for name, value in context.items() if name not in shared}
            for item_id, context in self.candidates.items()
        }
        asked = {"user_id": self.user_id, "item_ids": list(own), "timestamp": time}
        return asked | {"context": shared, "item_context": own}


def run_smoke_test(config: Config, bundle: Path) -> None:
    """Raises unless the service's scores equal those that the bundle gives in this process.

    It sends the gate window's last requests with all their context, and requests for some published users and
    for an unknown one.
    """
    workspace, loaded = Workspace(config.workdir), Bundle(bundle)
    contract, published = loaded.card.contract, require_published(workspace)
    ranker, views = Ranker(loaded, load_state(workspace, contract.state)), UserViews.of(contract)
    unavailable = set(ParsingRules.load((workspace.features / published.bootstrap).local()).unavailable)
    time, most = published.watermark + 1, min(CANDIDATES, config.serving.max_candidates)

    some = [UNKNOWN_USER, *ranker.items.ids.names(range(min(1000, len(ranker.items.ids))))]
    named: dict[str, dict[str, Any]] = {each: {} for each in some if not each.startswith(SEPARATOR)}
    users = [UNKNOWN_USER, *indexed_ids(row_index_folder(workspace), views.history.name, USERS)]
    requests = [*(ProbeRequest(each, named) for each in users), *_last_requests(workspace, contract)]
    with ephemeral_service(config.workdir, bundle, config.serving.rollout_seconds) as url:
        reader = UserReader(open_store(workspace, published.store), views)
        for user_id, candidates in requests:
            sendable = (
                (item_id, context)
                for item_id, context in candidates.items()
                if item_id not in unavailable and _can_send(ProbeRequest(user_id, {item_id: context}))
            )
            if asked := dict(islice(sendable, most)):
                user = reader.read(user_id, MAX_TIME)
                expected = ranker.rank(user, list(asked), {}, user.history.after(time), None, asked).scores
                _compare(_post(url, "rank", ProbeRequest(user_id, asked).body(time)), list(asked), expected)
                _post(url, "recommend", {"user_id": user_id, "timestamp": time, "top_k": 1, "explain": True})


def _last_requests(workspace: Workspace, contract: Contract) -> Iterator[ProbeRequest]:
    """Yields the newest logged requests, if the model was trained on impressions."""
    manifest = workspace.log.load(Manifest) or Manifest()
    if not (contract.state.exposures and (parts := manifest.partitions("impressions"))):
        return
    end, fields = manifest.spans["impressions"][1], manifest.fields("impressions")
    newest = max((part for part in parts if (part.first or 0) <= end), key=lambda part: part.last or 0)
    with session() as db:
        shown = db.table(f"""
            FROM {scan("impressions", fields, [locate(newest, workspace)])} WHERE epoch_ms(timestamp) <= {end}
            ORDER BY timestamp DESC, request_id, key LIMIT {REQUESTS * CANDIDATES}""")
    names = [name for name in contract.kinds_of("context") if name in fields]
    requests: dict[tuple[str, str], ProbeRequest] = {}
    for row in shown.to_pylist():
        request = requests.setdefault((row["user_id"], row["request_id"]), ProbeRequest(row["user_id"], {}))
        request.candidates[row["item_id"]] = {name: row[name] for name in names if row[name] is not None}
    yield from islice(requests.values(), REQUESTS)


def _can_send(request: ProbeRequest) -> bool:
    """Returns whether the API accepts the request. One odd logged value must not block a deployment."""
    try:
        parsed = schemas.RankRequest.model_validate(request.body(0))
        identifiers([request.user_id, *parsed.item_ids], "")
    except ValidationError, schemas.HttpError:
        return False
    return True


def _compare(items: list[dict[str, Any]], item_ids: list[str], expected: np.ndarray) -> None:
    served = {item["item_id"]: item["score"] for item in items}
    if left_out := [each for each in item_ids if each not in served]:
        raise SeqrankError(f"The smoke-test service left out {len(left_out)} of {len(item_ids)} items.")
    if not (gap := score_gap(np.array([served[each] for each in item_ids]), expected)) <= TOLERANCE:
        raise SeqrankError(f"The smoke-test service's scores differ from the bundle's own by {gap:.2g}.")


def _post(url: str, endpoint: str, request: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        answer = call(f"{url}/{endpoint}", request)
    except OSError as error:
        cause = error.read().decode() if isinstance(error, HTTPError) else error
        raise SeqrankError(f"The smoke-test service failed on /{endpoint}: {cause}") from error
    if answer["degraded"]:
        raise SeqrankError(f"The smoke-test service is degraded: {call(f'{url}/status')['degraded']}.")
    return list(answer["items"])
