"""Converts two formats of public data sets to JSON Lines, line by line."""

import ast
import json
from collections.abc import Callable

from seqrank.core.clock import MINUTE, SECOND

# JD's visits have no clock. Each gets a simulated start, a minute after that of the line above.
_FIRST_VISIT = 1_500_000_000_000


def python_literal(number: int, line: str) -> object:
    """Parses a line of Amazon's metadata, which is a Python dict."""
    return ast.literal_eval(line)


def visit(number: int, line: str) -> object:
    """Parses a line of JD's micro-behaviours: one visit, in steps of `sku+behaviour+category+gap+dwell`.

    The gap is the seconds until the next step.
    """
    steps = [step.split("+") for step in line.split()]
    items, behaviors, categories, gaps, dwells = zip(*steps, strict=True)
    times, moment = [], _FIRST_VISIT + number * MINUTE
    for gap in gaps:
        times.append(moment)
        moment += max(1, int(gap) * SECOND)  # steps within one second keep their order
    return {
        "user_id": number,
        "item_id": items,
        "timestamp": times,
        "behavior": behaviors,
        "dwell": dwells,
        "category": categories,
    }


def as_json(convert: Callable[[int, str], object], number: int, line: str) -> str:
    """Converts a line. One that cannot be converted is returned as it is, for the JSON reader to reject."""
    try:
        return json.dumps(convert(number, line)) + "\n" if line.strip() else "\n"
    except ValueError, SyntaxError, TypeError, RecursionError:
        return line
