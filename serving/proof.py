"""Proving a bundle in a scratch service before any traffic reaches it."""

from pathlib import Path
from typing import Any
from urllib.error import HTTPError

import numpy as np

from seqrank.core.clock import NEVER
from seqrank.core.config import Config
from seqrank.core.errors import SeqrankError
from seqrank.core.published import require_published
from seqrank.core.schema import SEPARATOR
from seqrank.core.workspace import Workspace
from seqrank.feature_repo.materialize import some_ids
from seqrank.feature_repo.online import UserReader
from seqrank.feature_repo.publication import inventories
from seqrank.feature_repo.store import open_store
from seqrank.feature_repo.views import UserViews
from seqrank.features.state import load_state
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.ranker import Ranker
from seqrank.serving.launch import call
from seqrank.serving.scratch import scratch_service

STRANGER = "seqrank-proof"
TOLERANCE = 1e-5


def prove(config: Config, bundle: Path) -> None:
    """The service's scores for some published users, and a stranger, must equal this process's own."""
    workspace, loaded = Workspace(config.workdir), Bundle(bundle)
    published, views = require_published(workspace), UserViews.of(loaded.card.contract)
    ranker = Ranker(loaded, load_state(workspace, loaded.card.contract.state))
    some = ranker.items.ids.names(range(min(1000, len(ranker.items.ids))))
    named = [each for each in some if not each.startswith(SEPARATOR) and len(each) <= 512]
    item_ids = [STRANGER, *named][: min(50, config.serving.max_candidates)]
    with scratch_service(config.workdir, bundle, config.serving.rollout_seconds) as url:
        reader = UserReader(open_store(workspace, published.store), views)
        for user_id in [STRANGER, *some_ids(inventories(workspace), views.history, 5)]:
            asked = {"user_id": user_id, "timestamp": published.watermark + 1}
            served = {
                item["item_id"]: item["score"] for item in _ask(url, "rank", asked | {"item_ids": item_ids})
            }
            expected = ranker.rank(reader.read(user_id, NEVER), item_ids, {}, published.watermark + 1).scores
            gap = np.abs(
                np.array([served.get(each, own) for each, own in zip(item_ids, expected, strict=True)])
                - expected
            ).max()
            if STRANGER not in served or not gap <= TOLERANCE:
                raise SeqrankError(f"The scratch service's scores differ from the bundle's own by {gap:.2g}.")
            _ask(url, "recommend", asked | {"top_k": 1, "explain": True})


def _ask(url: str, endpoint: str, request: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        answer = call(f"{url}/{endpoint}", request)
    except OSError as error:
        cause = error.read().decode() if isinstance(error, HTTPError) else error
        raise SeqrankError(f"The scratch service failed on /{endpoint}: {cause}") from error
    if answer["degraded"]:
        raise SeqrankError(f"The scratch service is degraded: {call(f'{url}/status')['degraded']}.")
    return list(answer["items"])
