"""Reads and writes rows of Feast's online store.

Values go in and out as Feast's protobufs, because its conversion from and to pandas costs more than the store
does. `python -m benchmarks.fast_paths` measures that.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from datetime import datetime
from itertools import islice
from typing import Any

import mmh3
from feast import FeatureStore
from feast.infra.key_encoding_utils import serialize_entity_key
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import RepeatedValue, Value
from redis.asyncio.client import Pipeline

from seqrank.core import schema
from seqrank.feature_repo.store.client import KEY_VERSION
from seqrank.feature_repo.views import (
    NO_DWELL,
    RECENT,
    SYNC_MARKER,
    ExposuresView,
    HistoryView,
    LiveView,
    Type,
    UserViews,
    View,
)
from seqrank.features.online.user_features import NAN, UserFeatures, UserHistory

WHOLE_STORE = "*"  # the sync marker of the store itself, which is absent until a run has filled the store
PROTO_FIELDS: dict[Type, str] = {
    "text": "string_val",
    "texts": "string_list_val",
    "integer": "int64_val",
    "integers": "int64_list_val",
    "floats": "float_list_val",
    "double": "double_val",
    "doubles": "double_list_val",
}
# Feast shares one connection between threads, and a read that overlaps another gets that one's old snapshot.
_SQLITE_LOCK = threading.Lock()


def to_values(kind: Type, column: Sequence[Any]) -> list[Value]:
    """Converts a column to Feast's protobuf values."""
    # Values created inside one parent message share its memory, which is twice as fast as one by one.
    slot, values = PROTO_FIELDS[kind], RepeatedValue().val
    is_list = slot.endswith("list_val")
    for each in column:
        value = values.add()
        if each is not None and is_list:
            getattr(value, slot).val.extend(each)
        elif each is not None:
            setattr(value, slot, each)
    return values[:]


def from_value(value: Value) -> Any:
    slot = value.WhichOneof("val")
    if slot is None or slot == "null_val":
        return None
    return getattr(value, slot).val[:] if slot.endswith("list_val") else getattr(value, slot)


def write_rows(
    feast: FeatureStore,
    view: View,
    ids: Sequence[str],
    columns: Sequence[Sequence[Any]],
    times: Sequence[datetime],
) -> None:
    """Writes one row for each id, through the `online_write_batch` of Feast's provider."""
    names, join_keys = list(view.columns), [view.ENTITY]
    values = zip(*map(to_values, view.columns.values(), columns, strict=False), strict=True)
    data: list[Any] = [
        (EntityKey(join_keys=join_keys, entity_values=[key]), dict(zip(names, row, strict=True)), time, None)
        for key, row, time in zip(to_values("text", ids), values, times, strict=True)
    ]
    table = feast.get_feature_view(view.name, allow_registry_cache=True)
    feast.provider.online_write_batch(feast.config, table, data, None)


def read_rows(feast: FeatureStore, view: View, ids: Sequence[str]) -> list[list[Any]]:
    """Returns each entity's features in the view's column order, with None where it has none."""
    references = [f"{view.name}:{name}" for name in view.columns]
    columns = _read(feast, references, view.ENTITY, ids)
    values = (map(from_value, columns[f"{view.name}__{name}"].values) for name in view.columns)
    return [list(row) for row in zip(*values, strict=True)]


def _read(feast: FeatureStore, references: list[str], entity: str, ids: Sequence[str]) -> dict[str, Any]:
    with _SQLITE_LOCK if feast.config.online_store.type == "sqlite" else nullcontext():
        answer = feast.get_online_features(references, {entity: list(ids)}, full_feature_names=True).proto
    return dict(zip(answer.metadata.feature_names.val, answer.results, strict=True))


def user_key(user_id: str) -> bytes:
    """Returns a user's entity key, as Feast serialises it."""
    key = EntityKey(join_keys=[RECENT.ENTITY], entity_values=[Value(string_val=user_id)])
    return serialize_entity_key(key, KEY_VERSION)


def redis_key(project: str, user_id: str) -> bytes:
    """Returns the key of the Redis hash that holds all of a user's features."""
    return user_key(user_id) + project.encode()


def read_sync_marker(feast: FeatureStore, view_name: str) -> str | None:
    return read_rows(feast, SYNC_MARKER, [view_name])[0][0]


def to_history(columns: Sequence[Any]) -> UserHistory:
    """Converts the columns of `SEQUENCES`, or those of `EXPOSURES`, which have no dwell."""
    item_ids, times, details, *dwells, keys = (column or () for column in columns)
    known = [NAN if each == NO_DWELL else each for each in dwells[0]] if dwells else [NAN] * len(keys)
    return UserHistory(item_ids, times, details, known, keys)


def to_columns(history: UserHistory, view: LiveView) -> list[list[Any]]:
    """The inverse of `to_history`."""
    item_ids, times, details, dwells, keys = map(list, history)
    known = [[each if each == each else NO_DWELL for each in dwells]] if "dwells" in view.columns else []
    return [item_ids, times, details, *known, keys]


class UserReader:
    """Reads all of one model's features for a user, in a single call to the store."""

    def __init__(self, feast: FeatureStore, views: UserViews) -> None:
        self._feast, self._fields = feast, list(views.profile.fields) if views.profile else []
        self._history, self._exposures = views.history, views.exposures
        # Resolved once: given the service itself, Feast would look it up again on every call.
        service = feast.get_feature_service(views.name, allow_cache=True)
        self._references = [
            f"{view.name}:{feature.name}"
            for view in service.feature_view_projections
            for feature in view.features
        ]
        wanted = [f"{view.name}:{name}" for view in views.views for name in view.columns]
        self._names = [each.replace(":", "__") for each in wanted]
        # Feast's online store format names a hash field by the Murmur3 hash of the feature's reference.
        self._hash_fields = [mmh3.hash(each, signed=False).to_bytes(4, "little") for each in wanted]

    def read(self, user_id: str, journal_offset: int) -> UserFeatures:
        """Returns the user's profile, and their history and exposures with the live rows.

        Live rows up to `journal_offset` are skipped: a run has put them in the history view or left them
        out on purpose.
        """
        return self.read_many([user_id], journal_offset)[0]

    def read_many(self, user_ids: Sequence[str], journal_offset: int) -> list[UserFeatures]:
        columns = _read(self._feast, self._references, RECENT.ENTITY, user_ids)
        rows = zip(*(map(from_value, columns[name].values) for name in self._names), strict=True)
        return [
            self._user([*row], user_id, journal_offset) for row, user_id in zip(rows, user_ids, strict=True)
        ]

    def queue_read(self, pipeline: Pipeline, user_id: str) -> None:
        """Adds the Redis command of `read` to a pipeline. `parse` decodes its reply."""
        pipeline.hmget(redis_key(self._feast.project, user_id), self._hash_fields)  # type: ignore[arg-type]

    def parse(self, reply: Sequence[bytes | None], user_id: str, journal_offset: int) -> UserFeatures:
        return self._user(
            [from_value(Value.FromString(each)) if each else None for each in reply], user_id, journal_offset
        )

    def _user(self, values: list[Any], user_id: str, journal_offset: int) -> UserFeatures:
        columns = iter(values)  # in the order of `UserViews.views`
        history = _with_live_rows(self._history, columns, journal_offset)
        shown = (
            _with_live_rows(self._exposures, columns, journal_offset) if self._exposures else UserHistory()
        )
        return UserFeatures(
            history, dict(zip(self._fields, columns, strict=True)), shown, schema.user_key(user_id)
        )


def _with_live_rows(view: HistoryView | ExposuresView, columns: Iterator[Any], after: int) -> UserHistory:
    """Takes a view's columns and those of its live view, and merges in the rows after a journal offset."""
    history = to_history([*islice(columns, len(view.columns))])
    *recent, offsets = islice(columns, len(view.columns) + 1)
    if not offsets or max(offsets) <= after:
        return history
    live = zip(to_history(recent).events(), offsets, strict=True)
    return history.merged(event for event, offset in live if offset > after).last(view.length)
