"""Time constants and conversions. Throughout seqrank, a time is an integer of Unix milliseconds."""

import time
from datetime import UTC, datetime, timedelta

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
CLOCK_SKEW = 10 * MINUTE  # clocks disagree by about this much

# Earlier and later than any event, with room left to subtract without overflow.
MIN_TIME = -(2**61)
MAX_TIME = 2**61

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    return time.time_ns() // 1_000_000


def to_datetime(moment: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=int(moment))


def from_datetime(moment: datetime) -> int:
    """Returns Unix milliseconds. A time without an offset is read as UTC."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


def format_time(moment: int) -> str:
    return f"{to_datetime(moment):%Y-%m-%d %H:%M:%S} UTC"
