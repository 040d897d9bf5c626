"""The `engine` section: DuckDB or Spark, and how the data is partitioned."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from seqrank.core.config.section import Section


class EngineConfig(Section):
    """None of these settings changes a result."""

    name: Literal["duckdb", "spark"] = "duckdb"
    """`duckdb` processes the partitions on this machine, and `spark` on a Spark cluster."""
    shard_rows: int = Field(4_000_000, ge=100)
    """Events and impressions in a shard of users, on average. A task's memory grows with it."""
    memory_gb: PositiveFloat = 1
    """DuckDB's memory for each core, in GB, before it spills to the temporary folder."""
    storage: str | None = None
    """A folder or s3:// URL for datasets and for data between tasks. Null keeps them on this machine."""
    master: str = "local[*]"
    """Spark's master URL."""
    spark: dict[str, str] = {}
    """Further Spark properties. The driver listens on loopback and has no UI, unless they say otherwise."""

    @property
    def on_this_machine(self) -> bool:
        return self.name == "duckdb" or self.master.startswith("local")

    @model_validator(mode="after")
    def _shares_storage(self) -> Self:
        if not self.on_this_machine and not self.storage:
            raise ValueError("executors on other machines need engine.storage, a place that they all reach.")
        return self
