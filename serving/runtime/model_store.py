"""Saves champions in BentoML's model store, from where `bentoml build` packages them."""

import shutil
from collections.abc import Collection
from pathlib import Path

import bentoml

from seqrank.core.config import Config
from seqrank.core.documents import digest
from seqrank.core.storage.folder import Folder
from seqrank.scoring.model_card import verified_card

NAME = "seqrank"


def save_model(config: Config, bundle: Path, version: str) -> str:
    """Saves a bundle and returns its tag. Keeps the workspace's newest `retention.versions` models."""
    card, workspace = verified_card(bundle), digest(Folder(config.workdir).url)
    tag = f"{NAME}:{card.id}"
    if packaged_bundle(card.id) is None:
        labels = {"workspace": workspace, "version": version, "model": card.model}
        with bentoml.models.create(tag, labels=labels) as model:
            shutil.copytree(bundle, Path(model.path, "bundle"))
    own = [model for model in bentoml.models.list() if model.info.labels.get("workspace") == workspace]
    others = sorted((model for model in own if str(model.tag) != tag), key=lambda model: model.creation_time)
    in_bentos = {str(model.tag) for bento in bentoml.list() for model in bento.info.all_models}
    for model in others[: max(0, len(others) + 1 - config.retention.versions)]:
        if str(model.tag) not in in_bentos:
            bentoml.models.delete(model.tag)
    return tag


def packaged_bundles(config: Config, bundle_ids: Collection[str]) -> list[Path]:
    """Returns the model store's copies of a workspace's bundles, also from before the workspace moved."""
    workspace = digest(Folder(config.workdir).url)
    return [
        Path(model.path, "bundle")
        for model in bentoml.models.list()
        if model.tag.name == NAME
        and (model.info.labels.get("workspace") == workspace or model.tag.version in bundle_ids)
    ]


def packaged_bundle(bundle_id: str) -> Path | None:
    """Returns the model store's copy of a bundle, if any. A Bento has one of its champion."""
    try:
        return Path(bentoml.models.get(f"{NAME}:{bundle_id}").path, "bundle")
    except bentoml.exceptions.NotFound:
        return None
