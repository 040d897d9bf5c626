"""An invented shop in which clicks depend on content: on an item's topic, and on its match with the query."""

import json

import numpy as np
import pandas as pd

from seqrank.components.publish import publish
from seqrank.components.score import score
from seqrank.core.workspace import Workspace
from seqrank.release import promotion
from seqrank.release.registry import Registry
from tests.workspaces import clubs_log, judged

ITEMS = 120
TOPICS = [["pen", "ink", "nib"], ["mug", "tea", "pot"], ["tent", "rope", "peg"], ["dog", "bone", "lead"]]
COLOURS = ["red", "green", "blue", "black", "white"]
CENTRES = np.random.default_rng(0).normal(size=(4, 12))


def vector(topic, seed=0):
    return (CENTRES[topic] + np.random.default_rng(seed).normal(size=12) * 0.3).round(4).tolist()


def stationers_log():
    """A user's topic is their number modulo 4. Only user 0 searches for the word "zanzibar"."""
    log, item, user = clubs_log(items=ITEMS), np.arange(ITEMS), np.arange(400)
    random, shown = np.random.default_rng(1), log["impressions"]
    wanted = random.integers(5, size=len(shown) // 5).repeat(5)
    chance = 0.03 + 0.45 * (shown.item_id % 4 == shown.user_id % 4) + 0.45 * (shown.item_id % 5 == wanted)
    shown["label"] = (random.random(len(shown)) < chance).astype(int)
    shown["query"] = np.array(COLOURS)[wanted] + np.where(shown.user_id == 0, " zanzibar", " things")
    shown["query_vector"] = [json.dumps(CENTRES[each % 4].round(4).tolist()) for each in wanted]
    log["items"] = pd.DataFrame(
        {
            "item_id": item,
            "title": [f"{COLOURS[n % 5]} {TOPICS[n % 4][n % 3]} | no. {n}" for n in item],
            "image": [json.dumps(vector(n % 4, n)) for n in item],
        }
    )
    log["users"] = pd.DataFrame(
        {
            "user_id": user,
            "bio": np.where(user < 5, "keeps wombats", "likes things"),
            "taste": [json.dumps(random.normal(size=6).round(3).tolist()) for _ in user],
        }
    )
    return log


def release(config, folder):
    """Trains, publishes and promotes in this process, without the smoke test and the report."""
    verdict, registry = judged(config, folder), Registry(Workspace(config.workdir))
    publish(config, folder / "manifest", folder / "dataset", folder / "published")
    for model, bundle in verdict.candidates.items():
        registry.store(folder / "models" / model / "bundle", bundle)
    version = promotion.record(registry, verdict, 0)
    promotion.promote(registry, version.name)
    promotion.settle(registry, version.name, None)
    return registry.fetch(version.bundle)


def scored_in_a_file(config, folder, request, items=None, model=None):
    """Returns the scores that `seqrank score` gives a request to /rank, with `items` as a later file."""
    rows = [
        {"user_id": request["user_id"], "item_id": each, "timestamp": request["timestamp"]}
        | request.get("context", {})
        | request.get("item_context", {}).get(each, {})
        for each in request["item_ids"]
    ]
    pd.DataFrame(rows).to_csv(folder / "asked.csv", index=False)
    if items:
        pd.DataFrame(items).to_csv(folder / "later.csv", index=False)
    later = {"items": str(folder / "later.csv")} if items else {}
    score(config, folder / "asked.csv", folder / "scores.csv", later, model)
    return dict(zip(request["item_ids"], pd.read_csv(folder / "scores.csv").score, strict=True))
