"""When a challenger replaces the champion, and what is kept afterwards."""

from pydantic import Field, PositiveFloat, PositiveInt

from seqrank.core.config.section import Section


class GateConfig(Section):
    tolerance: float = Field(0.002, ge=0, le=0.5)
    """A loss of GAUC larger than this must be ruled out."""
    confidence: float = Field(0.99, gt=0.5, lt=1)
    """How surely it must be ruled out, and how sure a guard must be of a loss to block."""
    min_users: PositiveInt = 20
    """Users with both labels that a comparison needs. A smaller slice is reported as unchecked."""
    calibration: PositiveFloat = 0.25
    """With impressions: how far predicted over observed clicks may clearly stray from 1."""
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
    """... or when the newest published event is older than this."""
    rejections: PositiveInt = 3
    """... or when this many challengers in a row were turned down."""
