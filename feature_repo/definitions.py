"""Builds Feast's entities, sources, feature views and feature services from our `Definitions`."""

from feast import Entity, FeatureService, FeatureView, Field, FileSource, PushSource, ValueType
from feast.data_format import ParquetFormat
from feast.feast_object import FeastObject
from feast.types import Array, FeastType, Float32, Float64, Int64, String

from seqrank.core.workspace import Workspace
from seqrank.feature_repo.views import (
    LIVE,
    RECENT,
    SYNC_MARKER,
    TIMESTAMP,
    CountersView,
    Definitions,
    Type,
    View,
)

TYPES: dict[Type, FeastType] = {
    "text": String,
    "texts": Array(String),
    "integer": Int64,
    "integers": Array(Int64),
    "floats": Array(Float32),
    "double": Float64,
    "doubles": Array(Float64),
}


def feast_objects(workspace: Workspace, definitions: Definitions) -> list[FeastObject]:
    entities = {
        key: Entity(name=name, join_keys=[key], value_type=ValueType.STRING)
        for name, key in (("user", "user_id"), ("item", "item_id"), ("view", SYNC_MARKER.ENTITY))
    }
    every: list[View] = [*definitions.logged, RECENT, SYNC_MARKER]
    every += (view for service in definitions.services for view in service.views)
    views = {view.name: _feature_view(workspace, view, entities[view.ENTITY]) for view in every}
    services = [
        FeatureService(name=service.name, features=[views[view.name] for view in service.views])
        for service in definitions.services
    ]
    sources = [
        source for view in views.values() for source in (view.batch_source, view.stream_source) if source
    ]
    return [*entities.values(), *sources, *views.values(), *services]


def _feature_view(workspace: Workspace, view: View, entity: Entity) -> FeatureView:
    # The source is the log itself. The tag tells the offline store which view to compute from it.
    logged = FileSource(
        name=f"log_for_{view.name}",
        path=workspace.log.url,
        file_format=ParquetFormat(),
        timestamp_field=TIMESTAMP,
        tags={"view": view.model_dump_json()},
    )
    tags = {}
    if isinstance(view, CountersView):
        tags["counts"] = ", ".join(f"{behavior or 'all'}/{hours:g}h" for behavior, hours in view.channels)
    pushed_to = next((name for live, name in LIVE.values() if live == view), None)
    return FeatureView(
        name=view.name,
        description=view.__doc__ or "",
        entities=[entity],
        # Feast applies a ttl offline but not online, so with one an idle user would differ between them.
        ttl=None,
        schema=[
            Field(name=view.ENTITY, dtype=String),
            *(Field(name=name, dtype=TYPES[kind]) for name, kind in view.columns.items()),
        ],
        source=PushSource(name=pushed_to, batch_source=logged) if pushed_to else logged,
        tags=tags,
    )
