"""Two published layouts that no library reads, turned into JSON Lines line for line."""

import ast
import json
from collections.abc import Callable

from seqrank.core.clock import MINUTE, SECOND

# JD's visits have no clock. Each gets a simulated start, a minute after that of the line above.
_FIRST_VISIT = 1_500_000_000_000


def python_literal(number: int, line: str) -> object:
    """Amazon's metadata: a Python dict on each line."""
    return ast.literal_eval(line)


def visit(number: int, line: str) -> object:
    """JD's micro-behaviours: `sku+behaviour+category+seconds_to_next+dwell`, one visit on each line."""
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
    """A line that cannot be converted stays as it is, for the JSON reader to set aside."""
    try:
        return json.dumps(convert(number, line)) + "\n" if line.strip() else "\n"
    except ValueError, SyntaxError, TypeError, RecursionError:
        return line
