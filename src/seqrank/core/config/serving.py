"""The `store` and `serving` sections: the online store, and the service's limits."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from seqrank.core.clock import CLOCK_SKEW, SECOND
from seqrank.core.config.section import Section


class StoreConfig(Section):
    type: Literal["sqlite", "redis"] | None = None
    """Null means Redis if there is a URL for it or the workspace uses it already, else SQLite."""
    url: str | None = None
    """Such as `redis://redis:6379/0`. SEQRANK_REDIS_URL overrides it, and may hold a password."""
    require_durable: bool = True
    """Refuse live events unless Redis has `appendonly yes`, `appendfsync always` and `noeviction`."""

    @field_validator("url")
    @classmethod
    def _no_secret(cls, url: str | None) -> str | None:
        if url is not None and (urlsplit(url).password is not None or urlsplit(url).query):
            raise ValueError(
                "the config is copied into artifacts, so the URL takes no password or query. "
                "Put the password in SEQRANK_REDIS_PASSWORD."
            )
        return url


class ServingConfig(Section):
    deadline_ms: PositiveFloat = 250
    """How long a request waits for the online store before it is ranked without it, as `degraded`."""
    max_waiting: PositiveInt = 64
    """Requests that a worker holds at once, for reads and for writes. Any more get a 503."""
    max_body_bytes: PositiveInt = 2**20
    """The largest request body."""
    max_candidates: int = Field(1000, ge=1, le=100_000)
    """The most items that one request may rank."""
    max_rows: PositiveInt = 1000
    """The most events, impressions or items in one request."""
    max_backlog: PositiveInt = 10_000_000
    """Live rows that may await the next run. Past it, writes are refused rather than fill the store."""
    clock_skew_seconds: float = Field(CLOCK_SKEW / SECOND, ge=0)
    """How far ahead of the service's clock a timestamp may be. The default is the limit for files."""
    recommend_candidates: int = Field(300, ge=10, le=10_000)
    """Candidates that /recommend draws and ranks."""
    new_item_hours: float = Field(72, gt=0, le=10**6)
    """How long `explore` in /recommend treats an item as new."""
    served_positions: int = Field(50, ge=0)
    """Positions of each ranking that are kept in the log of served rankings. 0 keeps no log."""
    served_days: PositiveInt = 14
    """Days for which that log is kept."""
    rollout_seconds: PositiveFloat = 180
    """How long a deployment waits for its smoke test's service to answer, and for replicas to switch."""
