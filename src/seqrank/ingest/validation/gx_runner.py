"""Running Great Expectations suites on data frames."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.expectations.registry import (
    get_expectation_impl,
    list_registered_expectation_implementations,
)

from seqrank.core.errors import InputError

EXAMPLES = 3


@dataclass(frozen=True)
class Rule:
    """An expectation, and the name under which it is reported."""

    check: str
    type: str
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    rule: Rule
    passed: bool
    unexpected: list[Any]  # the index of the first few rows at fault
    count: int | None
    observed: Any


class Validator:
    def __init__(self) -> None:
        settings = DataContextConfig(
            store_backend_defaults=InMemoryStoreBackendDefaults(),
            progress_bars=ProgressBarsConfig(globally=False),
            analytics_enabled=False,
        )
        context = gx.get_context(project_config=settings, mode="ephemeral")
        asset = context.data_sources.add_pandas("log").add_dataframe_asset("rows")
        self._batches = asset.add_batch_definition_whole_dataframe("new")

    def run(self, name: str, rules: Sequence[Rule], frame: pd.DataFrame) -> list[Outcome]:
        """In the order of the rules."""
        suite = gx.ExpectationSuite(name, [_expectation(rule, n) for n, rule in enumerate(rules)])
        batch = self._batches.get_batch({"dataframe": frame.rename_axis(None)})
        detail = {"result_format": "SUMMARY", "partial_unexpected_count": EXAMPLES}
        outcomes = {}
        for result in batch.validate(suite, result_format=detail).results:
            assert result.expectation_config and result.expectation_config.meta
            number = result.expectation_config.meta["rule"]
            # An error in the engine comes back looking like bad data.
            info = result.exception_info or {}
            for error in [info] if "raised_exception" in info else info.values():
                if error["raised_exception"]:
                    raise InputError(
                        f"{rules[number].type} could not run on {name}: {error['exception_message']}"
                    )
            outcomes[number] = Outcome(
                rules[number],
                bool(result.success),
                result.result.get("partial_unexpected_index_list") or [],
                result.result.get("unexpected_count"),
                result.result.get("observed_value"),
            )
        return [outcomes[number] for number in sorted(outcomes)]


def verify(rule: Rule) -> None:
    """Raises if Great Expectations has no such expectation, or it takes other arguments."""
    _expectation(rule, 0)


def _expectation(rule: Rule, number: int) -> gx.expectations.Expectation:
    names = list_registered_expectation_implementations()
    if rule.type not in names:
        close = difflib.get_close_matches(rule.type, names, n=1)
        hint = f' Did you mean "{close[0]}"?' if close else ""
        raise InputError(f'checks.expectations: Great Expectations has no "{rule.type}".{hint}')
    arguments: dict[str, Any] = rule.kwargs | {"meta": {"rule": number}}
    try:
        return get_expectation_impl(rule.type)(**arguments)
    except (ValueError, gx.exceptions.GreatExpectationsError) as error:
        raise InputError(f"checks.expectations: {rule.type}: {' '.join(str(error).split())}") from error
