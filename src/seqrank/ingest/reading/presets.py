"""Defines the source settings for public data sets."""

from typing import Any

from seqrank.core.config.data import DataConfig, Preset, Source
from seqrank.core.schema import Table

# MovieLens ratings of 4 and above count as liking the film, as in the DIN paper.
_RATINGS = {
    spelling: "like" if stars >= 4 else "rate"
    for stars in (half / 2 for half in range(1, 11))
    for spelling in (f"{stars:g}", f"{stars:.1f}")
}

PRESETS: dict[Preset, dict[Table, dict[str, Any]]] = {
    "alimama": {
        "events": {
            "columns": {"user_id": "user", "timestamp": "time_stamp", "behavior": "btag"},
            "fields": {"category": {"column": "cate", "kind": "categorical"}, "brand": "categorical"},
        },
        "impressions": {
            "columns": {
                "user_id": "user",
                "item_id": "adgroup_id",
                "timestamp": "time_stamp",
                "label": "clk",
            },
            "fields": {"pid": "categorical"},
        },
        "items": {
            "columns": {"item_id": "adgroup_id"},
            "fields": {"category": {"column": "cate_id", "kind": "categorical"}, "price": "numeric"}
            | dict.fromkeys(["campaign_id", "customer", "brand"], "categorical"),
        },
        "users": {},
    },
    "amazon": {
        "events": {
            "columns": {"user_id": "reviewerID", "item_id": "asin", "timestamp": "unixReviewTime"},
            "fields": {},
        },
        "items": {
            "format": "python",
            "columns": {"item_id": "asin"},
            "fields": {"price": "numeric", "brand": "categorical", "categories": "multi"},
        },
    },
    "ebnerd": {
        "events": {
            "columns": {
                "item_id": "article_id_fixed",
                "timestamp": "impression_time_fixed",
                "dwell": "read_time_fixed",
            },
            "fields": {},
        },
        # The other columns describe the reading that followed, or the user.
        "impressions": {
            "columns": {
                "request_id": "impression_id",
                "timestamp": "impression_time",
                "item_id": "article_ids_inview",
                "clicked": "article_ids_clicked",
            },
            "fields": {"device_type": "categorical"},
        },
        "items": {
            "columns": {"item_id": "article_id"},
            "fields": {"category": "categorical", "subcategory": "multi", "premium": "categorical"},
        },
    },
    "jd": {"events": {"format": "visits", "fields": {"category": "categorical"}}},
    "movielens": {
        "events": {"columns": {"item_id": "movieId", "behavior": "rating"}, "behaviors": _RATINGS},
        "items": {"columns": {"item_id": "movieId"}, "fields": {"genres": "multi"}},
    },
    "movielens-1m": {
        "events": {
            "delimiter": "::",
            "names": ["user_id", "item_id", "behavior", "timestamp"],
            "behaviors": _RATINGS,
        },
        "items": {
            "delimiter": "::",
            "encoding": "latin-1",
            "names": ["item_id", "title", "genres"],
            "fields": {"genres": "multi"},
        },
        "users": {
            "delimiter": "::",
            "names": ["user_id", "gender", "age", "occupation", "zip_code"],
            "fields": dict.fromkeys(["gender", "age", "occupation"], "categorical"),
        },
    },
    "retailrocket": {
        "events": {"columns": {"user_id": "visitorid", "behavior": "event"}, "fields": {}},
        "items": {
            "columns": {"valid_from": "timestamp"},
            "where": {"property": "categoryid"},
            "fields": {"category": {"column": "value", "kind": "categorical"}},
        },
    },
    "taobao": {
        "events": {
            "names": ["user_id", "item_id", "category", "behavior", "timestamp"],
            "fields": {"category": "categorical"},
            # Its nine days, in China's time.
            "earliest": "2017-11-25T00:00:00+08:00",
            "latest": "2017-12-03T23:59:59+08:00",
        },
    },
}


def source_of(data: DataConfig, table: Table) -> Source:
    """Returns a table's settings: the preset's, overridden by the user's."""
    own: Source = getattr(data, table)
    preset = PRESETS[data.preset].get(table, {}) if data.preset else {}
    given = own.model_dump(exclude_defaults=True)
    columns = preset.get("columns", {}) | given.get("columns", {})
    return Source.model_validate(preset | given | {"columns": columns})
