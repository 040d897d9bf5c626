"""Runs Great Expectations suites on data frames, and saves them in a file Data Context."""

import difflib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.core import ExpectationSuiteValidationResult
from great_expectations.data_context import AbstractDataContext
from great_expectations.data_context.types.base import DataContextConfig, InMemoryStoreBackendDefaults
from great_expectations.expectations import Expectation

from seqrank.core.errors import InputError

EXAMPLES = 3  # the most rows or days that a message shows
TABLES_FOLDER = "tables"

_EXPECTATIONS: dict[str, type[Expectation]] = {
    each.expectation_type: each
    for each in vars(gx.expectations).values()
    if isinstance(each, type) and issubclass(each, Expectation) and getattr(each, "expectation_type", None)
}


@dataclass(frozen=True)
class Rule:
    """An expectation, and the name of the check under which it is reported."""

    check: str
    type: str
    kwargs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def between(
        cls, check: str, column: str, low: float | None = None, high: float | None = None, of: str = "values"
    ) -> Rule:
        """Expects a column's values, or else its "sum" or "max", to lie within the limits."""
        limits = {"min_value": low, "max_value": high}
        given = {name: float(limit) for name, limit in limits.items() if limit is not None}
        return cls(check, f"expect_column_{of}_to_be_between", {"column": column, **given})


@dataclass(frozen=True)
class Outcome:
    rule: Rule
    passed: bool
    unexpected: list[int]  # the positions of failing rows in the frame
    count: int | None  # of failing rows
    observed: Any


class Validator:
    """Runs suites in a Data Context, which is saved in `folder` or else kept in memory."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._context: AbstractDataContext
        settings: dict[str, Any] = {
            "progress_bars": {"globally": False},
            "analytics_enabled": False,
            "data_docs_sites": {},  # their pages load scripts from CDNs
        }
        if folder:
            for name in ("gx", TABLES_FOLDER):
                shutil.rmtree(folder / name, ignore_errors=True)
            (folder / TABLES_FOLDER).mkdir(parents=True)
            config = DataContextConfig(
                expectations_store_name="expectations_store",
                validation_results_store_name="validation_results_store",
                checkpoint_store_name="checkpoint_store",
                config_variables_file_path="uncommitted/config_variables.yml",
                **settings,
            )
            self._context = gx.get_context(config, project_root_dir=folder, mode="file")
        else:
            config = DataContextConfig(store_backend_defaults=InMemoryStoreBackendDefaults(), **settings)
            self._context = gx.get_context(config, mode="ephemeral")
        # A data frame asset records no path, so the saved context can be moved or downloaded.
        asset = self._context.data_sources.add_pandas("seqrank").add_dataframe_asset("table")
        self._batches = asset.add_batch_definition_whole_dataframe("whole")

    def add_suite(self, name: str, rules: Sequence[Rule]) -> gx.ValidationDefinition:
        """Saves a suite, and a validation definition of the same name."""
        suite = self._context.suites.add(_suite(name, rules))
        definition = gx.ValidationDefinition(name=name, data=self._batches, suite=suite)
        return self._context.validation_definitions.add(definition)

    def check_aggregates(self, name: str, rules: Sequence[Rule], table: pd.DataFrame) -> list[Outcome]:
        """Runs a suite, and saves it with the table and the result. The table must hold no personal values.

        Returns the outcomes in the order of the rules.
        """
        table = table.reset_index(drop=True)
        if self._folder:
            table.to_parquet(self._folder / TABLES_FOLDER / f"{name}.parquet")
        definition = self.add_suite(name, rules)
        result = definition.run(batch_parameters={"dataframe": table}, result_format="COMPLETE")
        return _outcomes(name, rules, result, "unexpected_index_list")

    def check_rows(self, name: str, rule: Rule, rows: pd.DataFrame) -> Outcome:
        """Runs one expectation on rows of the log. The result can quote user ids, so it is not saved."""
        result = self._batches.get_batch({"dataframe": rows}).validate(
            _suite(name, [rule]),
            result_format={"result_format": "SUMMARY", "partial_unexpected_count": EXAMPLES},
        )
        return _outcomes(name, [rule], result, "partial_unexpected_index_list")[0]


def verify(rule: Rule) -> None:
    """Raises if Great Expectations has no such expectation, or it takes other arguments."""
    _expectation(rule, 0)


def _suite(name: str, rules: Sequence[Rule]) -> gx.ExpectationSuite:
    return gx.ExpectationSuite(name, [_expectation(rule, number) for number, rule in enumerate(rules)])


def _expectation(rule: Rule, number: int) -> Expectation:
    if rule.type not in _EXPECTATIONS:
        close = difflib.get_close_matches(rule.type, _EXPECTATIONS, n=1)
        hint = f' Did you mean "{close[0]}"?' if close else ""
        raise InputError(f'checks.expectations: Great Expectations has no "{rule.type}".{hint}')
    # Results come back in another order, so each expectation carries its position.
    arguments: dict[str, Any] = rule.kwargs | {"meta": {"check": rule.check, "position": number}}
    try:
        return _EXPECTATIONS[rule.type](**arguments)
    except (ValueError, gx.exceptions.GreatExpectationsError) as error:
        raise InputError(f"checks.expectations: {rule.type}: {' '.join(str(error).split())}") from error


def _outcomes(
    name: str, rules: Sequence[Rule], results: ExpectationSuiteValidationResult, positions_key: str
) -> list[Outcome]:
    outcomes = {}
    for result in results.results:
        assert result.expectation_config and result.expectation_config.meta
        number = result.expectation_config.meta["position"]
        # Great Expectations reports an error of its own as a failed expectation.
        info = result.exception_info or {}
        for error in [info] if "raised_exception" in info else info.values():
            if error["raised_exception"]:
                cause = error["exception_message"]
                raise InputError(f"{rules[number].type} could not run on {name}: {cause}")
        outcomes[number] = Outcome(
            rules[number],
            bool(result.success),
            result.result.get(positions_key) or [],
            result.result.get("unexpected_count"),
            result.result.get("observed_value"),
        )
    return [outcomes[number] for number in range(len(rules))]
