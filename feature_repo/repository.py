"""The module that `feast apply` reads. It defines the objects of the workspace in feature_store.yaml."""

import os
from pathlib import Path

import yaml

from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace
from seqrank.feature_repo.definitions import feast_objects
from seqrank.feature_repo.views import Definitions

_settings = yaml.safe_load(os.path.expandvars(Path("feature_store.yaml").read_text()))
_workspace = Workspace(_settings["registry"]["path"].rsplit("/", 2)[0])
_definitions = _workspace.feast.load(Definitions)
if _definitions is None:
    raise InputError(f"No run has published to {_workspace} yet. Start one with `seqrank run`.")

# Feast finds objects among a module's names.
globals().update({each.name: each for each in feast_objects(_workspace, _definitions)})
