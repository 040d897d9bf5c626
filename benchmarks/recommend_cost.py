"""Processor time of /recommend with a million items, and of `seqrank recommend` for each user.

    python -m benchmarks.recommend_cost WORKDIR [--items 1000000] [--requests 200]

WORKDIR is a trained workspace on SQLite, of which a copy is used. Its catalogue is padded with simulated
items, which repeat the real ones' counters and vectors. All items get three simulated fields to filter on.
Requests go through the service's guard and handlers in this process, so HTTP is left out of every figure.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqrank.components.recommend import all_users, pages
from seqrank.core.clock import MIN_TIME
from seqrank.core.gc_tuning import collect_less_often
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import require_published
from seqrank.feature_repo.publishing.publisher import store_folder
from seqrank.features.data.arrays import offsets_of
from seqrank.features.data.tables import Attributes
from seqrank.features.online.item_snapshot import ItemState, ItemStateInfo, open_state
from seqrank.features.online.stream_bootstrap import load_bootstrap
from seqrank.serving.in_process import LoadedChampion
from tests.safety.service import Service

FIELDS = {"shelf": "categorical", "cost": "numeric", "labels": "multi"}
SHELVES, LABELS = 200, 8
# Each request has other values, so that nothing can be reused.
RULES: dict[str, Callable[[int], dict]] = {
    "no rule": lambda n: {},
    "a shelf of 200, and a highest cost": lambda n: {
        "filter": {"shelf": f"s{n % SHELVES}", "cost": {"max": 20 + n / 100}}
    },
    "a label that a quarter have": lambda n: {"filter": {"labels": f"l{n % LABELS}"}},
    "a range of costs that most are in": lambda n: {"filter": {"cost": {"min": 1, "max": 90 + n / 100}}},
    "50 items of all": lambda n: {"filter": {"shelf": f"s{n % SHELVES}", "cost": {"max": 1}}},
    "a filter, a boost, `max_per` and `explore`": lambda n: {
        "filter": {"cost": {"max": 20 + n / 100}},
        "boost": [{"where": {"labels": f"l{n % LABELS}"}, "factor": 1.5}],
        "max_per": {"shelf": 2},
        "explore": 0.1,
    },
}


def padded(state: ItemState, size: int) -> ItemState:
    random, items, similarity = np.random.default_rng(0), state.items, state.similarity
    source = np.arange(size) % len(items)
    added = pa.array([f"simulated {number}" for number in range(len(items), size)], items.ids["id"].type)
    values = items.values.take(np.append(0, items.newest[source]))
    has_label = random.random((size + 1, LABELS)) < 0.25
    labels = pa.array([f"l{n}" for n in range(LABELS)]).take(has_label.nonzero()[1])
    columns = (
        pa.array([f"s{n}" for n in range(SHELVES)]).take(random.integers(SHELVES, size=size + 1)),
        random.random(size + 1) * 100,
        pa.ListArray.from_arrays(offsets_of(has_label.sum(axis=1)).astype(np.int32), labels),
    )
    attributes = Attributes(
        pa.table({"id": pa.concat_arrays([items.ids["id"].combine_chunks(), added])}),
        np.arange(1, size + 1, dtype=np.int32),
        np.zeros(size + 1, np.int32),
        np.full(size + 1, MIN_TIME),
        pa.table(
            dict(zip(values.column_names, values.columns, strict=True))
            | dict(zip(FIELDS, columns, strict=True))
        ),
    )
    rows, activity = np.append(0, source + 1), state.activity
    counts = activity.counts[rows]
    counts[len(items) + 1 :] *= random.random((size - len(items), 1)) / 10
    activity = replace(activity, counts=counts, first=activity.first[rows], last=activity.last[rows])
    known = np.arange(size) % len(similarity.vectors)
    by_item = {name: getattr(similarity, name)[known] for name in ("vectors", "coarse", "item_stats")}
    for name in ("covisited", "next_items"):
        graph = getattr(similarity, name)
        by_item[name] = replace(
            graph, offsets=np.pad(graph.offsets, (0, size + 1 - len(graph.offsets)), "edge")
        )
    return replace(state, items=attributes, activity=activity, similarity=replace(similarity, **by_item))


def pad_catalogue(workspace: Workspace, size: int) -> None:
    published = require_published(workspace)
    for version in published.states:
        spec, state = open_state(workspace, published, version)
        published.states[version] = name = f"state-padded-{version}"
        store_folder(workspace.features / name, ItemStateInfo(spec=spec), lambda s=state: padded(s, size))
    rules, bootstrap = load_bootstrap(workspace.features.local(published.bootstrap), published.watermark)
    rules.fields["items"] |= FIELDS
    published.bootstrap, listed = "bootstrap-padded", replace(bootstrap, recommendable=np.ones(size, bool))
    store_folder(workspace.features / published.bootstrap, rules, lambda: listed)
    workspace.features.save(published)


def milliseconds(service: Service, path: str, bodies: Sequence[dict]) -> list[float]:
    """Returns the processor time of each request."""
    spent = []
    for body in bodies:
        started, answer = time.process_time(), service.post(path, body)
        spent.append((time.process_time() - started) * 1000)
        if len(answer.scores) < 10 or answer.body["degraded"]:
            raise RuntimeError(answer.body)
    return spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--requests", type=int, default=200)
    options, random = parser.parse_args(), np.random.default_rng(0)
    collect_less_often()
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(options.workdir, Path(scratch, "copy"), ignore=shutil.ignore_patterns("runs"))
        workspace = Workspace(copy)
        champion, service = LoadedChampion(workspace), Service(workspace)
        users = pa.array(random.choice(all_users(workspace, champion).to_numpy(), options.requests))
        asked = [{"user_id": each, "timestamp": service.watermark + 1} for each in users.to_pylist()]
        request = champion.prepare(asked[0])
        pages(champion, request, users[:2])
        served, started = (
            np.mean(milliseconds(service, "/recommend", asked[:1] + asked)[1:]),
            time.process_time(),
        )
        pages(champion, request, users)
        in_batch = (time.process_time() - started) * 1000 / len(users)
        print(f"A user takes {served:.1f} ms in /recommend, and {in_batch:.1f} ms in `seqrank recommend`.\n")

        pad_catalogue(workspace, options.items)
        service.refresh()
        names = service.worker.loaded.features.consumer.items.ids.names
        lists = [body | {"item_ids": names(random.integers(options.items, size=300))} for body in asked]
        ranking = np.median(milliseconds(service, "/rank", lists))
        print(
            f"| {options.items:,} items | median, ms | against /rank | first request, ms |\n|---|---|---|---|"
        )
        print(f"| /rank of 300 | {ranking:.1f} | | |")
        for name, rules in RULES.items():
            spent = milliseconds(service, "/recommend", [body | rules(n) for n, body in enumerate(asked)])
            median = np.median(spent)
            print(f"| /recommend: {name} | {median:.1f} | {median / ranking:.2f}x | {spent[0]:.0f} |")


if __name__ == "__main__":
    main()
