"""Tells from a behaviour's name whether it shows interest, dislike, or only that an item was on screen."""

import re
from typing import Literal

from seqrank.ingest.duckdb_session import Session
from seqrank.ingest.reading.column_mapping import Column, words

Meaning = Literal["positive", "negative", "shown"]
_MOST = 50  # behaviours in one column

# Each pattern matches one or more whole words of a name, written without their separators.
_NEGATIVE = re.compile(
    r"(dislike|unlike|downvote|votedown|thumbs?down|downrate|hate|hide|remove|delete|unsubscribe|unsave|mute"
    r"|unfavou?rite|unfave?|ignore|decline|dispute)[ds]?"
    r"|(refund|dismiss|reject|unfollow|unstar|unpin|unbookmark|unwish(list)?|abandon|complaint|chargeback)(ed|s)?"
    r"|skip(ped|s)?|cancel(l?ed|l?ation|s)?|removal|(not|un|dis)interested|notforme|swiped?left|negative|spam"
    r"|(remove|delete)d?from[a-z]+|cart(remove|delete)|(show|see)(less|fewer)|(dont|donot)(recommend|show|like)"
    r"|(not|ir)relevant|nothanks|(less|fewer)likethis|rma"
)
# These are also ordinary words, as in `view_report` and `return_visit`.
_NEGATIVE_ALONE = re.compile(r"(return|report|block)(ed|s)?|bounced?|flag(ged)?|hidden")
_SHOWN = re.compile(
    r"impressions?|imp|exposures?|expose[d]?|shown|served|rankings?|slate|viewitemlist|productlistviewed"
    r"|viewpromotion|promotionviewed|listview"
)
_INTEREST = re.compile(r"(view|click|visit|open|read|download|play|watch)(ed|s)?")
_POSITIVE = re.compile(
    rf"{_INTEREST.pattern}|(purchase|like|rate|share|save|favou?rite|subscribe|complete)[ds]?|pv|buy|fav|star"
    r"|(order|cart|checkout|listen|bookmark|comment|follow|review|transaction)(ed|s)?|addtocart|wishlist|pageview"
)


def meaning(behavior: str) -> Meaning | None:
    """Returns what a behaviour's name says, or None if it is no usual name."""
    parts = words(behavior)[:12]
    phrases = {"".join(parts[start:stop]) for stop in range(len(parts) + 1) for start in range(stop)}

    def has(pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, phrases))

    if has(_NEGATIVE) or (has(_NEGATIVE_ALONE) and not has(_INTEREST)):
        return "negative"
    if has(_SHOWN) and not any(part.startswith("click") for part in parts):
        return "shown"
    return "positive" if has(_POSITIVE) else None


def holds_behaviors(db: Session, rows: str, column: Column) -> bool:
    """Whether a column has a few short values, and most rows have one of several usual behaviours."""
    if column.type != "VARCHAR" or column.digits:
        return False
    sample = f"(SELECT {column.sql} AS x FROM {rows} LIMIT 20000)"
    counts = db.rows(f"SELECT x, count(*) FROM {sample} WHERE x IS NOT NULL GROUP BY 1 LIMIT {_MOST + 1}")
    usual = [count for name, count in counts if len(words(name)) <= 3 and meaning(name) and "/" not in name]
    return (
        len(counts) <= _MOST
        and len(usual) > 1
        and sum(usual) > 0.6 * db.value(f"SELECT count(*) FROM {sample}")
    )


def is_history_only(behavior: str) -> bool:
    """Whether a behaviour is by default neither a target nor a click."""
    return meaning(behavior) in ("negative", "shown")
