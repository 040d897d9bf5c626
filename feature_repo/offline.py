"""A Feast offline store that computes features from the log's Parquet partitions.

Storing a snapshot for every event would take fifty times the log's space. So DuckDB computes only the
snapshots that a query asks for, and Feast's point-in-time join runs over those.
"""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any

from feast import FeatureView, RepoConfig
from feast.data_source import DataSource
from feast.infra.offline_stores.offline_store import OfflineStore, RetrievalJob
from feast.infra.offline_stores.offline_utils import infer_event_timestamp_from_entity_df
from feast.infra.registry.base_registry import BaseRegistry
from feast.repo_config import FeastConfigBaseModel
from pydantic import TypeAdapter

from seqrank.core import clock
from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace
from seqrank.feature_repo.views import View

if TYPE_CHECKING:
    import pandas as pd


class LogOfflineStoreConfig(FeastConfigBaseModel):
    type: str = "seqrank.feature_repo.offline.LogOfflineStore"


class LogOfflineStore(OfflineStore):
    """Answers Feast's historical queries and `feast materialize`. It never writes.

    Ibis is imported only for a query, because the service opens this store too and never makes one.
    """

    @staticmethod
    def get_historical_features(
        config: RepoConfig,
        feature_views: list[FeatureView],
        feature_refs: list[str],
        entity_df: pd.DataFrame | str | None,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool = False,
        **unused: Any,
    ) -> RetrievalJob:
        import pandas as pd
        from feast.infra.offline_stores.ibis import get_historical_features_ibis

        if not isinstance(entity_df, pd.DataFrame):
            raise InputError("entity_df must be a data frame of ids and an event_timestamp.")
        times = pd.to_datetime(
            entity_df[infer_event_timestamp_from_entity_df(dict(entity_df.dtypes))], utc=True
        )
        before = times.dt.as_unit("ms").astype("int64")

        def asked(entity: str) -> pd.DataFrame:
            aliases = {view.projection.join_key_map.get(entity, entity) for view in feature_views}
            columns = [entity_df[name].astype(str) for name in aliases if name in entity_df]
            return pd.concat(pd.DataFrame({"id": ids, "before": before}) for ids in columns)

        return get_historical_features_ibis(
            config, feature_views, feature_refs, entity_df, registry, project,
            _reader(asked), _refuse_write, full_feature_names,
        )  # fmt: skip

    @staticmethod
    def pull_latest_from_table_or_query(
        config: RepoConfig,
        data_source: DataSource,
        join_key_columns: list[str],
        feature_name_columns: list[str],
        timestamp_field: str,
        created_timestamp_column: str | None = None,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
    ) -> RetrievalJob:
        from feast.infra.offline_stores.ibis import pull_latest_from_table_or_query_ibis

        # The end is never in the past, since old rows would replace newer ones in the online store.
        end = clock.to_datetime(max(clock.from_datetime(end_date) if end_date else 0, clock.now()))
        return pull_latest_from_table_or_query_ibis(
            config, data_source, join_key_columns, feature_name_columns, timestamp_field,
            created_timestamp_column, start_date or clock.to_datetime(0), end,
            _reader(lambda entity: clock.from_datetime(end)), _refuse_write,
        )  # fmt: skip

    # Materializing keeps only each entity's newest row, so the older ones are never computed.
    pull_all_from_table_or_query = pull_latest_from_table_or_query


def _reader(asked: Callable[[str], pd.DataFrame | int]) -> Callable[[DataSource, str], Any]:
    """Returns a function that reads a source as an Ibis table. `asked` gives an entity's ids and times."""
    import ibis

    from seqrank.feature_repo.point_in_time_sql import snapshots

    def read(source: DataSource, repo_path: str) -> Any:
        location: str = source.path  # type: ignore[attr-defined]
        if "view" not in source.tags:  # another team's Parquet source, registered beside ours
            return ibis.read_parquet(location)
        view: View = TypeAdapter(View).validate_json(source.tags["view"])
        return ibis.memtable(snapshots(Workspace(location.rpartition("/")[0]), view, asked(view.ENTITY)))

    return read


def _refuse_write(*unused: Any) -> None:
    raise InputError("This offline store only reads. Save the result with `to_arrow()` or `to_df()`.")
