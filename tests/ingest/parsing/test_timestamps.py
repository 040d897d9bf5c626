import random
from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
import pytest

from seqrank.core import clock
from seqrank.core.clock import DAY, HOUR, to_datetime
from seqrank.core.errors import InputError

T = 1_705_140_000_000  # 2024-01-13 10:00 UTC


def events(site, times, **settings):
    rows = "".join(f'u,i{n},"{time}"\n' for n, time in enumerate(times))
    return {"path": site.write("events.csv", "user_id,item_id,timestamp\n" + rows), **settings}


SPELLINGS = {
    "seconds": lambda ms: f"{ms // 1000}.{ms % 1000:03}",
    "milliseconds": str,
    "microseconds": lambda ms: str(ms * 1000 + 999),
    "nanoseconds": lambda ms: str(ms * 10**6 + 999_999),
    "offsets": lambda ms: (
        to_datetime(ms).astimezone(timezone(timedelta(minutes=30 * (ms % 40 - 20)))).isoformat()
    ),
    "zulu": lambda ms: to_datetime(ms).isoformat().replace("+00:00", "Z"),
    "naive": lambda ms: f"{to_datetime(ms):%Y/%m/%d %H:%M:%S.%f}",
    "day first": lambda ms: f"{to_datetime(ms):%d.%m.%Y %H:%M:%S.%f}",
    "month first": lambda ms: f"{to_datetime(ms):%m/%d/%Y %H:%M:%S.%f}",
    "month name": lambda ms: f"{to_datetime(ms):%d %b %Y %H:%M:%S.%f}",
}
TYPED = {
    "float seconds": lambda times: pa.array([ms / 1000 for ms in times]),
    "zoned": lambda times: pa.array(times, pa.timestamp("ms", "Asia/Tokyo")),
    "nanosecond stamps": lambda times: pa.array([ms * 10**6 + 999_999 for ms in times], pa.timestamp("ns")),
}


@pytest.mark.parametrize("spelling", [*SPELLINGS, *TYPED])
def test_events_a_millisecond_apart_keep_their_order_in_any_spelling(site, spelling):
    times = random.Random(spelling).sample(range(T, T + 1100), 1100)
    if spelling in TYPED:
        columns = {"user_id": ["u"] * len(times), "item_id": [f"i{n}" for n in range(len(times))]}
        source = site.write("events.parquet", pa.table(columns | {"timestamp": TYPED[spelling](times)}))
    else:
        source = events(site, map(SPELLINGS[spelling], times))
    site.load(events=source)
    assert site.rows("events", "timestamp", "item_id") == sorted((ms, f"i{n}") for n, ms in enumerate(times))


def test_an_ambiguous_date_is_never_guessed(site):
    with pytest.raises(InputError, match=r'"01/02/2024" could have its day or its month first.*time_format'):
        site.stage(events=events(site, ["01/02/2024", "03/02/2024"]))
    site.load(events=events(site, ["01/02/2024"], time_format="%d/%m/%Y"))
    assert site.rows("events", "timestamp") == [(clock.from_datetime(datetime(2024, 2, 1, tzinfo=UTC)),)]


@pytest.mark.parametrize(
    ("times", "settings", "message"),
    [
        (["45304.5"], {}, "too small to tell their unit"),
        (["20241313"], {}, "too small to tell their unit"),
        (["24/03/13", "24/03/14"], {}, "its day or its month first"),
        (["2024-07-13 10:00:00 BST"], {}, "timezone"),
        (["01-02-03"], {}, 'line 2: timestamp "01-02-03" is not a date'),
        (["epoch"], {}, "is not a date"),
        (["2024-02-30"], {}, "is not a date"),
        (["1.70514E+12"], {}, "rounded by a spreadsheet"),
        (["13/01/2024", "01/13/2024"], {}, "its day or its month first"),
        ([T], {"time_unit": "s"}, "time_unit"),
        ([T], {"time_format": "%Q"}, "data.events.time_format"),
        ([clock.now() + 3 * HOUR], {}, "is in the future"),
    ],
)
def test_times_that_cannot_be_read_say_why(site, times, settings, message):
    with pytest.raises(InputError, match=message):
        site.stage(events=events(site, times, **settings))


@pytest.mark.parametrize(
    ("time", "settings"),
    [
        ("2024-01-13 11:00", {"timezone": "Europe/Berlin"}),
        ("2024-01-13T10:00:00Z", {"timezone": "Europe/Berlin"}),
        ("1/13/2024 5:00 AM", {"timezone": "America/New_York"}),
        (T, {"timezone": "Asia/Tokyo"}),
        ("2024-01-13 18:00:00 CST", {"timezone": "Asia/Shanghai"}),
        ("20240113", {"timezone": "Pacific/Honolulu"}),
        ("202401131000", {}),
        ("1/13/24 10:00", {}),
        ("45304.5", {"time_unit": "spreadsheet", "timezone": "Europe/Athens"}),
        ("2024011310", {"time_format": "%Y%m%d%H"}),
        ("13 1 2024 12 +0200", {"time_format": "%d %m %Y %H %z"}),
    ],
)
def test_zones_units_and_patterns(site, time, settings):
    site.load(events=events(site, [time], **settings))
    assert site.rows("events", "timestamp") == [(T,)]


def test_ordinary_spellings_need_no_setting(site):
    spellings = [
        *("2024-01-13 06:00:00 -0400", "13/01/2024 11:00:00 +01:00", "2024-01-13 10:00:00.000000 UTC"),
        *("Sat, 13 Jan 2024 10:00:00 GMT", "13/Jan/2024:15:30:00 +0530", "Sat Jan 13 10:00:00 +0000 2024"),
        *("Sat Jan 13 2024 11:00:00 GMT+0100 (Central European Standard Time)", "2024-01-13T10:00Z"),
        *("2024-01-13T11:00:00+01:00[Europe/Paris]", "2024-01-13 10:00:00 +0000 UTC", "20240113T100000Z"),
        *("January 13th, 2024 at 10:00\u202fAM", "Jan 13, 2024, 5:00:00 a.m. EST", "2024-01-13 10:00:00,000"),
        *(
            "13-JAN-24 10:00",
            "13.01.24, 10:00",
            "2024年1月13日 10:00",
            "2024-01-13t10:00:00z",
            "2024/1/13 10:00",
        ),
        *("2024-01-13 11:00:00 Europe/Berlin", "2024-01-13 10:00", "2024-01-13 03:00 PDT", "20240113100000"),
        *("13-JAN-24 10.00.00.000000 AM", "2024-01-13-10.00.00.000000", "Jan 13, 2024 @ 10:00:00.000"),
    ]
    site.load(events=events(site, spellings))
    assert site.rows("events", "timestamp") == [(T,)] * len(spellings)


def test_dates_far_outside_the_span_are_set_aside_unless_configured(site):
    usual = [T + n * HOUR for n in range(200)]
    odd = [0, T - 400 * DAY, T + 200 * DAY]
    site.load(events=events(site, usual + odd), max_rejected=0.02)
    assert site.rows("events", "timestamp") == [(ms,) for ms in usual]
    site.load(events=events(site, usual + odd, earliest="2020-01-01T00:00", latest="2025-01-01T00:00"))
    assert site.rows("events", "timestamp") == [(ms,) for ms in sorted(usual + odd[1:])]


def test_a_long_thin_history_is_not_an_outlier(site):
    times = [T - int(3650 * DAY * (n / 300) ** 4) for n in range(300)]
    assert site.load(events=events(site, times)).deliveries[0].stats.rejected == 0
