"""Defines the results of validation. Importing this does not load Great Expectations."""

from typing import ClassVar

from seqrank.core.documents import Document, Record
from seqrank.core.errors import InputError
from seqrank.core.schema import Table


class DataCheck(Record):
    name: str
    table: Table
    column: str | None = None
    passed: bool | None  # None: there is too little earlier data to judge by
    detail: str = ""
    examples: list[str] = []

    @property
    def subject(self) -> str:
        return f"{self.table}.{self.column}" if self.column else self.table


class DataChecks(Document):
    """The results for the newest batch."""

    FILE: ClassVar[str] = "checks.json"

    files: list[str] = []  # by the labels that `data.exclude.files` takes
    checks: list[DataCheck] = []
    pending: int = 0  # impressions whose label is held back until their window has passed
    orphan_clicks: int = 0  # clicks that no impression explains, where labels are attributed

    @property
    def attribution(self) -> str:
        return (
            f"Labels come from events: {self.pending:,} impressions are held back until theirs is known, "
            f"and {self.orphan_clicks:,} clicks had no impression."
        )

    def require(self) -> None:
        """Raises an InputError that lists the failed checks, if there are any."""
        failed = [check for check in self.checks if check.passed is False]
        lines = [
            f'Check "{each.name}" failed on {each.subject}: {each.detail}'
            + "".join(f"\n    {example}" for example in each.examples)
            for each in failed
        ]
        if failed:
            newest = ", ".join(self.files[-5:])
            advice = (
                "Nothing was changed. If a day is unusual but real, add it to checks.accept_days. To go on "
                "without the data, add its day to data.exclude.days or its file to data.exclude.files"
                f"{f' (the newest: {newest})' if newest else ''}."
            )
            raise InputError("\n".join([*lines, advice]))
