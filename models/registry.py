"""Finds a model by its name: `din` is the `NETWORK` of models/din.py."""

import importlib
import importlib.util
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from seqrank.core.errors import InputError
from seqrank.features.contract import Contract
from seqrank.models.network import Network


def network_class(name: str) -> type[Network[Any]]:
    """Imports models/<name>.py and returns its `NETWORK`."""
    module = f"{__package__}.{name}"
    found = importlib.util.find_spec(module) and getattr(importlib.import_module(module), "NETWORK", None)
    if not found:
        raise InputError(f'train.models: there is no model "{name}". Try din, dmr, rib or base.')
    return found


def build_network(name: str, contract: Contract, section: Mapping[str, Any]) -> Network[Any]:
    """Returns an untrained model. `section` holds its settings from the config."""
    kind = network_class(name)
    try:
        return kind(contract, kind.Config.model_validate(dict(section)))
    except ValidationError as error:
        raise InputError(f"Settings of the model {name}: {error}") from error
