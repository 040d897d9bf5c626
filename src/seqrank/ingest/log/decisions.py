"""Decides which behaviours are clicks or only history, and which fields are read.

The manifest stores these decisions. New data does not change them; only the config does.
"""

import difflib
from collections.abc import Collection

from seqrank.core.config import Config
from seqrank.core.config.data import DataConfig, Source
from seqrank.core.errors import InputError
from seqrank.core.progress import log
from seqrank.core.schema import Table, normalize_behavior
from seqrank.core.workspace.manifest import Manifest, usual_clicks
from seqrank.features.counters.user_limits import QUORUM
from seqrank.ingest.labels.objectives import resolve_objectives
from seqrank.ingest.log.transaction import LogTransaction
from seqrank.ingest.parsing.cells.behavior_names import is_history_only
from seqrank.ingest.reading.column_mapping import normalize_name
from seqrank.ingest.reading.presets import source_of

AVAILABLE = "available"


def decide_history_only(transaction: LogTransaction) -> None:
    """Marks the new behaviours whose names show dislike or mere exposure. Known ones keep their meaning."""
    manifest = transaction.manifest
    if new := [
        name for name in set(manifest.behaviors) - {*transaction.base.behaviors} if is_history_only(name)
    ]:
        manifest.default_history_only = sorted({*manifest.default_history_only, *new})


def decide_clicks(transaction: LogTransaction, files_were_replaced: bool) -> None:
    """Chooses the default click behaviours from the first events.

    It chooses again only if the config has renamed or excluded one of them.
    """
    manifest = transaction.manifest
    lost = files_were_replaced and not set(manifest.default_clicks) <= set(manifest.behaviors)
    if (lost or not manifest.default_clicks) and (parts := manifest.partitions("events")):
        # Rare behaviours are ignored, so that one odd row cannot decide.
        common = transaction.db.rows(f"""
            SELECT behavior FROM {transaction.scan("events", parts)} GROUP BY 1
            HAVING count(DISTINCT user_id) >= {QUORUM} OR count(*) * 100 >= {sum(each.rows for each in parts)}
            ORDER BY 1""")
        manifest.default_clicks = usual_clicks([name for (name,) in common]) or manifest.default_targets


def unread_fields(manifest: Manifest, data: DataConfig) -> dict[Table, list[str]]:
    """Returns the fields that the config no longer asks for. They stay in the log for older models."""
    unread: dict[Table, list[str]] = {}
    sources_of: dict[Table, tuple[Table, ...]] = {
        "items": ("items", "events"),
        "users": ("users",),
        "impressions": ("impressions",),
    }
    for table, source_tables in sources_of.items():
        origins: dict[str, Table] = {}
        for delivery in (each for each in manifest.deliveries if each.table == table):
            for name in delivery.fields:
                origins.setdefault(name, delivery.stats.table if delivery.stats else table)
        sources = {each: source_of(data, each) for each in source_tables}
        if dropped := sorted(
            name
            for name, origin in origins.items()
            if not _wants(name, sources[origin], sources.values()) or (table, name) == ("items", AVAILABLE)
        ):
            unread[table] = dropped
    return unread


def _wants(name: str, origin: Source, sources: Collection[Source]) -> bool:
    spellings = {normalize_name(name), normalize_name(name.removesuffix("_field"))}
    if any(spellings & set(map(normalize_name, source.fields or ())) for source in sources):
        return True
    return origin.fields is None and not spellings & set(map(normalize_name, origin.ignore))


def report_new_behaviors(base: Manifest, manifest: Manifest) -> None:
    if base.behaviors and (new := sorted(set(manifest.behaviors) - {*base.behaviors, *manifest.clicks})):
        log.warning(
            "New behaviours: %s. They are history, and change no label: the clicks stay %s unless you set "
            "data.attribution.behaviors.",
            _listed(new),
            _listed(manifest.clicks),
        )


def require_behaviors(config: Config, manifest: Manifest) -> None:
    """Raises if the config names a behaviour that the log lacks, as a model would have no positives."""
    objectives = resolve_objectives(config.objectives, manifest)
    named = {
        "objectives": tuple(each.name for each in objectives if not each.is_label),
        "requests.target_behaviors": config.requests.target_behaviors,
        "data.attribution.behaviors": config.data.attribution.behaviors,
    }
    logged = manifest.behaviors
    if logged and not manifest.default_targets and not any(named.values()):
        raise InputError(
            f"The log has only {_listed(logged)}, which are read as history and not as interest. "
            "To predict them, set data.history_only to []."
        )
    # A behaviour may be listed there before it first occurs, so only its letter case is checked.
    folded = set(map(normalize_behavior, logged))
    named["data.history_only"] = tuple(
        name for name in config.data.history_only or () if normalize_behavior(name) in folded
    )
    for key, names in named.items():
        for name in (each for each in names or () if logged and each not in logged):
            by_case = {each.casefold(): each for each in logged}
            close = difflib.get_close_matches(name.casefold(), by_case, n=1, cutoff=0.5)
            guess = by_case[close[0]] if close else _SYNONYMS.get(name.casefold())
            hint = f' Did you mean "{guess}"?' if guess in logged else ""
            raise InputError(f'{key} names "{name}", but the log has only {_listed(logged)}.{hint}')


_PAIRS = [("purchase", "buy"), ("order", "buy"), ("click", "view"), ("pv", "view"), ("add_to_cart", "cart")]
_SYNONYMS = {second: first for first, second in _PAIRS[::-1]} | dict(_PAIRS)


def _listed(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in names[:10]) + (" and more" if len(names) > 10 else "")
