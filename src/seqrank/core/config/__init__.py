"""Reads and validates params.yaml.

In: YAML text and `--set` overrides. Out: a frozen, typed `Config`. Read `Config` below first. Each section
has a module, and the docstrings of its keys become docs/config.md.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, ValidationError

from seqrank.core.config.cluster import ClusterConfig
from seqrank.core.config.data import ChecksConfig, DataConfig
from seqrank.core.config.engine import EngineConfig
from seqrank.core.config.features import FeaturesConfig, RequestsConfig
from seqrank.core.config.models import ModelsConfig, TrainConfig
from seqrank.core.config.objectives import Objectives
from seqrank.core.config.release import AlertsConfig, GateConfig, RetentionConfig
from seqrank.core.config.section import Section
from seqrank.core.config.serving import ServingConfig, StoreConfig
from seqrank.core.errors import InputError


class Config(Section):
    workdir: str = "workspace"
    """The workspace: a folder or an s3:// URL that holds the log, the features and the registry."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The random seed of sampling and training."""
    objectives: Objectives = {}
    """Behaviours to predict, as a list or with weights: `{click: 1, like: 5}`. Empty means one label."""
    data: DataConfig = DataConfig()
    checks: ChecksConfig = ChecksConfig()
    features: FeaturesConfig = FeaturesConfig()
    requests: RequestsConfig = RequestsConfig()
    engine: EngineConfig = EngineConfig()
    train: TrainConfig = TrainConfig()
    models: ModelsConfig = ModelsConfig()
    gate: GateConfig = GateConfig()
    store: StoreConfig = StoreConfig()
    serving: ServingConfig = ServingConfig()
    retention: RetentionConfig = RetentionConfig()
    alerts: AlertsConfig = AlertsConfig()
    cluster: ClusterConfig = ClusterConfig()


def load_config(
    path: Path | None, overrides: Sequence[str] = (), values: Mapping[str, Any] | None = None
) -> Config:
    try:
        text = path.read_bytes() if path else b""
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return parse_config(text, overrides, values, source=str(path or "config"))


def parse_config(
    text: str | bytes,
    overrides: Sequence[str] = (),
    values: Mapping[str, Any] | None = None,
    source: str = "config",
) -> Config:
    """Parses YAML, and then applies `overrides` and `values`.

    An override is written `a.b=value`. `values` go by dotted key, and None is skipped.
    """
    tree = parse_yaml(text, source) or {}
    if not isinstance(tree, dict):
        raise InputError(f"{source} must be a mapping of sections, such as `train: {{epochs: 3}}`.")
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f'--set {override}: write it as key=value, such as "train.epochs=3".')
        # YAML cannot start a plain value with these, so a time pattern, a glob or a separator is text.
        is_text = value.startswith(("%", "*", "@", "|", ","))
        _assign(tree, key.strip(), value if is_text else parse_yaml(value, f"--set {override}"))
    for key, given in (values or {}).items():
        if given is not None:
            _assign(tree, key, given)
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc'])) or 'top level'}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        )
        raise InputError(f"{source}: {'; '.join(faults)}") from error


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source} is not valid YAML: {error}") from error


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if tree.get(section) is None:
            tree[section] = {}
        if not isinstance(tree := tree[section], dict):
            raise InputError(f'Cannot set {key}: "{section}" is a value, not a section.')
    tree[name] = value
