"""The `gate`, `retention` and `alerts` sections: when a challenger is promoted, and what is kept."""

from pydantic import Field, PositiveFloat, PositiveInt

from seqrank.core.config.section import Section


class GateConfig(Section):
    tolerance: float = Field(0.002, ge=0, le=0.5)
    """The largest GAUC loss to accept. The gate must rule out a larger one. It also applies to Hit@20."""
    confidence: float = Field(0.99, gt=0.5, lt=1)
    """The confidence needed to rule that loss out, and for a guard to block a challenger."""
    min_users: PositiveInt = 20
    """The fewest users with both labels that a comparison needs. A smaller slice is reported as unchecked."""
    calibration: PositiveFloat = 0.25
    """With impressions: how far the ratio of predicted to observed clicks may be from 1, beyond noise."""
    latency_ms: PositiveFloat = 50
    """Budget for the median time to score 200 candidates on a full history, in process."""


class RetentionConfig(Section):
    versions: PositiveInt = 7
    """Newest versions whose bundles are kept, besides the champion, its rollback target and a trial."""
    runs: PositiveInt = 3
    """Newest runs whose artifacts are kept."""


class AlertsConfig(Section):
    champion_days: PositiveFloat = 7
    """`status --check` fails when the champion was trained longer ago than this."""
    data_days: PositiveFloat = 2
    """`status --check` fails when the newest published event is older than this."""
    rejections: PositiveInt = 3
    """`status --check` fails when this many challengers in a row were rejected."""
