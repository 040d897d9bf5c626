"""Decides which of a file's extra columns are read as fields."""

from collections.abc import Collection, Mapping

from seqrank.core.errors import InputError
from seqrank.core.schema import FieldKind
from seqrank.ingest.duckdb_session import Session
from seqrank.ingest.parsing import field_inference, field_owners
from seqrank.ingest.parsing.cells import behavior_names
from seqrank.ingest.parsing.field_inference import ParsedField
from seqrank.ingest.parsing.file_layout import USUAL_ATTRIBUTES, FileLayout
from seqrank.ingest.reading import column_mapping
from seqrank.ingest.reading.column_mapping import Column


def choose_fields(
    db: Session,
    layout: FileLayout,
    known: Mapping[str, FieldKind],
    ignored: Collection[str],
    is_first: bool = True,
) -> None:
    """Decides which extra columns are fields, and their kinds. What `known` and `ignored` say is kept.

    `is_first` says that the log has no events yet.
    """
    source = layout.source
    if source.fields is None:
        _refuse_unmapped_roles(db, layout, {*known, *ignored})
    for name, column in sorted(layout.extra.items()):
        kind = field_inference.declared_kind(name, source, known, layout.file)
        is_field: bool | None
        if source.fields is not None or (kind and layout.table != "events"):
            is_field = True
        elif name in ignored:
            is_field = False
        elif kind:
            is_field = not (is_first and _follows_the_user(db, layout, column))
        else:
            is_field = _is_a_field(db, layout, name)
        if is_field is False:
            layout.ignored.append(name)
        elif is_field and (kind := kind or field_inference.infer_kind(db, layout.rows, name, column, source)):
            layout.fields[name] = ParsedField(column, kind)


def _is_a_field(db: Session, layout: FileLayout, name: str) -> bool | None:
    """Whether an extra column is read by default, or None if this file cannot tell.

    A column of events must describe the item, one of impressions must be the same throughout a request, and
    one of users must not identify a person.
    """
    column, roles = layout.extra[name], layout.roles
    if layout.table == "users":
        return not field_inference.is_personal(db, layout.rows, name, column, layout.source)
    if layout.table == "impressions":
        request = [
            roles[role] for role in ("timestamp", "user_id", "session_id", "request_id") if role in roles
        ]
        return field_inference.is_constant_within(db, layout.rows, column, request, 0.01)
    if layout.table == "items" or name in USUAL_ATTRIBUTES or "item_id" not in roles:
        return True
    if column.in_folder:
        return False
    return field_owners.describes_item(db, layout.rows, column, roles["item_id"], roles["user_id"])


def _follows_the_user(db: Session, layout: FileLayout, column: Column) -> bool:
    item, user = layout.roles.get("item_id"), layout.roles["user_id"]
    return item is not None and field_owners.describes_user(db, layout.rows, column, item, user)


def _refuse_unmapped_roles(db: Session, layout: FileLayout, settled: Collection[str]) -> None:
    """Raises if an extra column that the log has not seen looks like the label or the behaviour.

    An unmapped label would be learnt as context, and an unmapped behaviour would be lost.
    """
    wanted = {"events": ["behavior"], "impressions": ["label", "clicked"]}.get(layout.table, [])
    if any(role in layout.roles for role in wanted):
        return
    unseen = [column for name, column in layout.extra.items() if name not in settled]
    for role in wanted:
        column = column_mapping.propose(role, unseen, nested=role != "behavior")
        if role == "behavior" and not column:
            column = next(
                (each for each in unseen if behavior_names.holds_behaviors(db, layout.rows, each)), None
            )
        if column:
            raise InputError(
                f'{layout.file}: "{column.name}" looks like the {role} column. Set '
                f"data.{layout.table}.columns.{role} to it, or list it in data.{layout.table}.ignore."
            )
