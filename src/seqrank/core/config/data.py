"""The `data` and `checks` sections: where the data is, how to read it, and what it must satisfy."""

import codecs
from datetime import date, datetime
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from seqrank.core.config.section import Section
from seqrank.core.schema import FieldKind, Table
from seqrank.core.source_locations import SQL_PASSWORD_VARIABLE, holds_secret

Format = Literal["csv", "jsonl", "parquet", "python", "visits"]
Preset = Literal["alimama", "amazon", "ebnerd", "jd", "movielens", "movielens-1m", "retailrocket", "taobao"]
TimeUnit = Literal["s", "ms", "us", "ns", "spreadsheet"]

# Wherever a list is expected, one value may stand alone.
_listed = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
Texts = Annotated[tuple[str, ...], _listed]
# YAML reads a bare NULL as no value, and here it can only mean the word.
Spellings = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: ["NULL" if each is None else each for each in given]),
    _listed,
]
Days = Annotated[tuple[date, ...], _listed]


class Columns(Section):
    """The file's name for each of seqrank's columns, where it differs."""

    user_id: str | None = None
    item_id: str | tuple[str, ...] | None = None
    """A list names several columns, of which each row fills one."""
    session_id: str | None = None
    """Identifies the visitor in rows that have no user."""
    timestamp: str | tuple[str, str] | None = None
    """A list names the column of the date and that of the time of day."""
    behavior: str | None = None
    dwell: str | None = None
    value: str | None = None
    """For events: an amount, such as revenue."""
    event_id: str | None = None
    label: str | None = None
    clicked: str | None = None
    """For impressions as lists: the list of items that were clicked."""
    request_id: str | None = None
    position: str | None = None
    received_at: str | None = None
    """When an event or impression arrived. Requests before that time do not see it."""
    valid_from: str | None = None
    available: str | None = None

    def name_of(self, role: str) -> str | None:
        """Returns the name of the column that is mapped to one of seqrank's."""
        name = getattr(self, role)
        return (" and " if role == "timestamp" else " or ").join(name) if isinstance(name, tuple) else name


class FieldConfig(Section):
    """An attribute or context column. A bare kind, such as `price: numeric`, is enough."""

    kind: FieldKind | None = None
    """Null infers it from the first file that has values."""
    column: str | None = None
    """The file's name for it, where it differs."""

    @model_validator(mode="before")
    @classmethod
    def _bare_kind(cls, given: Any) -> Any:
        return {"kind": given} if isinstance(given, str) else given


class Source(Section):
    path: str | None = None
    """A file, folder or glob, on a disk or at an `s3://`, `gs://` or `az://` URL. Or a database's URL."""
    query: str | None = None
    """For a database: the SELECT statement. Null reads the table or view of this source's name."""
    cursor: str | None = None
    """For a database: the column that finds new rows. Null takes `received_at`, or else the timestamp."""
    format: Format | None = None
    """Null goes by the file's extension, or else by its start. `csv` covers any separator."""
    encoding: str = "utf-8-sig"
    """Python's name for the encoding of text files. The default is UTF-8, with or without a BOM."""
    delimiter: str | None = Field(None, min_length=1, max_length=4)
    """Null takes the comma, tab, semicolon or bar of the header line."""
    quoted: bool | None = None
    """Whether quote marks enclose values. Null means yes, unless they break the rows of a TSV file."""
    names: Texts | None = None
    """The columns of a file that has no header line."""
    columns: Columns = Columns()
    """The file's name for each of seqrank's columns, where it differs."""
    fields: dict[str, FieldConfig] | None = None
    """The attribute or context columns to read. Null reads all other columns that look like attributes."""
    ignore: Texts = ()
    """Columns to leave out."""
    where: dict[str, Texts] = {}
    """Read only the rows in which each of these columns has one of these values."""
    where_not: dict[str, Texts] = {}
    """Skip the rows in which any of these columns has one of these values."""
    behaviors: dict[str, str] = {}
    """New names for behaviours, such as `pv: view`."""
    time_unit: TimeUnit | None = None
    """The unit of numeric times. Null infers it from their size."""
    time_format: str | None = None
    """A strptime pattern, such as `%d/%m/%Y %H:%M`. ISO 8601 needs none."""
    day_first: bool | None = None
    """Whether 01/02/2024 is 1 February. Null goes by the file's other dates."""
    timezone: str = "UTC"
    """The zone of times that carry no offset."""
    earliest: datetime | None = None
    """Rows before this time are rejected. Null rejects only those far before the rest."""
    latest: datetime | None = None
    """Rows after this time are rejected. Null rejects only those far after the rest, or in the future."""
    dwell_unit: Literal["s", "ms"] = "s"
    """The unit of dwell times."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers that are written as text. Null goes by the numbers themselves."""
    lists: bool | None = None
    """Whether a row holds a list of items. Null means yes for arrays and for a column named item_ids."""
    list_separator: str = Field("|", min_length=1)
    """What joins the values of a list that is not written as a JSON array."""
    list_positions: bool = False
    """For impressions as lists: whether the order of a list is the order on the page."""
    label_suffix: bool | None = None
    """For impressions as lists: whether ids end in their label, as in `N7-1`. Null means yes if all do."""
    complete: bool = False
    """For items: a run's new files are the whole catalogue, so an item that they lack is unavailable."""
    missing: Spellings = ("NULL", "\\N")
    """What stands for "no value" in an id, an attribute or context, besides an empty cell."""
    guest_ids: Spellings = ()
    """User ids that stand for a visitor who is not logged in, such as `0`."""
    real_ids: Spellings = ()
    """Ids that are real, although they look like "no value"."""

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given

    @field_validator("path")
    @classmethod
    def _no_secret(cls, path: str | None) -> str | None:
        if path and holds_secret(path):
            raise ValueError(
                "the config is stored and shown, so a URL must hold no password or token. "
                f"Put a database's password in {SQL_PASSWORD_VARIABLE}."
            )
        return path

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            codecs.lookup(name)
        except LookupError:
            raise ValueError(f'"{name}" is not an encoding. Try utf-8, cp1252, latin-1 or utf-16.') from None
        return name

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name != "UTC" and name not in available_timezones():
            raise ValueError(f'"{name}" is not a time zone. Use a name such as Europe/Berlin.')
        return name


class ShopConfig(Section):
    """The simulated shop. It makes about two events per user per day."""

    users: PositiveInt = 2000
    items: int = Field(600, ge=10)
    """Items on the first day. Each later day adds one in a hundred more."""
    days: PositiveInt = 14
    seed: int = Field(0, ge=0)
    impressions: bool = True
    """Whether the shop also logs what it showed."""
    start: date = date(2024, 1, 1)


class Attribution(Section):
    """How impressions without a label get one from events."""

    window_minutes: PositiveFloat = 30
    """An event is a click on the user's latest impression of that item, if it follows within this time."""
    behaviors: Texts | None = Field(None, min_length=1)
    """The behaviours that are clicks. Null: click, view or pv in the first events, else all targets."""


class Exclusions(Section):
    """Data to keep out of the log. What is already there is taken out."""

    days: Days = ()
    """UTC days of events and impressions."""
    files: Texts = ()
    """File names or patterns, or `name@id` for one delivery of a name that is reused."""


class DataConfig(Section):
    preset: Preset | None = None
    """Reads a public data set as published. Settings given under a table override it."""
    events: Source = Source()
    impressions: Source = Source()
    items: Source = Source()
    users: Source = Source()
    simulate: ShopConfig | None = None
    """Without an events path, use the simulated shop."""
    attribution: Attribution = Attribution()
    """How impressions without a label get one from events."""
    history_only: Texts | None = None
    """Behaviours that are never a default target or click. Null goes by their names, such as `dislike`."""
    exclude: Exclusions = Exclusions()
    """UTC days and files to keep out of the log. What is already there is taken out."""
    max_rejected: float = Field(0.01, ge=0, le=1)
    """The share of a file's rows that may be rejected before the run stops."""


class Expectation(Section):
    """One of Great Expectations' expectations, checked on the new rows of a table."""

    table: Table = "events"
    type: str
    """Such as `expect_column_values_to_be_in_set`."""
    kwargs: dict[str, Any] = {}


class ChecksConfig(Section):
    """Each new day is compared with the days before it. Null switches a check off."""

    baseline_days: int = Field(14, ge=2)
    """How many earlier days a new day is compared with."""
    min_volume: PositiveFloat | None = 0.2
    """The fewest rows in a day, as a share of the lower quartile of the earlier days."""
    max_volume: PositiveFloat | None = 3
    """The most rows in a day, as a multiple of the busiest earlier day's."""
    max_gap_days: PositiveFloat | None = 7
    """The longest gap before new data. Twice the longest usual gap is allowed, if that is more."""
    max_impressions_gap_days: PositiveFloat | None = 1.5
    """How many days the events may run past the last impression, in a log that has impressions."""
    click_rate_factor: float | None = Field(3, gt=1)
    """How many times higher or lower than usual the click rate may be."""
    behavior_shift: PositiveFloat | None = 0.25
    """The share of events that may move from one behaviour to another."""
    unknown_rise: PositiveFloat | None = 0.3
    """How far the share of rows with unknown items or users may rise above the highest earlier share."""
    catalogue_shift: PositiveFloat | None = 0.3
    """The share of the known items, or users, for which new files may replace one field's value."""
    accept_files: Texts = ()
    """Files of items or users whose changes are large but correct, each as `name@id`."""
    accept_days: Days = ()
    """UTC days that are unusual but real, such as a sale. They are not compared with earlier days."""
    expectations: tuple[Expectation, ...] = ()
    """Your own Great Expectations checks, which run on the new rows of a table."""
