"""The first task of a KFP run: builds the config from the run's parameters, and checks it."""

import json
from functools import reduce
from typing import Any

import yaml

from seqrank.core.config import Config, parse_config
from seqrank.core.errors import InputError
from seqrank.core.journal.factory import journal_of
from seqrank.core.schema import TABLES
from seqrank.core.source_locations import scheme_of
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace


def check_servers(config: Config) -> None:
    """Raises unless the storage supports conditional writes and the online store answers."""
    from seqrank.feature_repo.store.backend import choose_store

    workspace = Workspace(config.workdir)
    store = choose_store(workspace, config.store)  # a read comes first: a write may create a mistyped bucket
    workspace.root.require_conditional_writes()
    with journal_of(workspace, store) as journal:
        journal.head()


def resolve(
    text: str, compiled: dict[str, Any], workdir: str = "", serving_image: str = "", **sources: str
) -> Config:
    """Returns the config `text` with the run's parameters applied. An empty parameter changes nothing.

    `compiled` is the pipeline's `compiled_settings`. A config that contradicts them is refused.
    """
    values: dict[str, Any] = {f"data.{table}.path": path or None for table, path in sources.items()}
    values |= {"workdir": workdir or None, "cluster.service.image": serving_image or None}
    given = parse_config(text, values=values)
    for key, value in compiled.items():
        *sections, name = key.split(".")
        section = reduce(getattr, sections, given)
        if name in section.model_fields_set and section.model_dump(mode="json")[name] != value:
            raise InputError(
                f"This pipeline was compiled with {key} = {json.dumps(value)}, but the config differs. "
                "Make one for this config with `seqrank kfp compile`."
            )
    values |= compiled
    gpu = compiled.get("cluster.pods.train.gpu", given.cluster.pods.train.gpu)
    if gpu and given.train.device == "auto":
        # A pod that asked for a GPU and got none must fail, and not train on the CPU for hours.
        values["train.device"] = "cuda"
    config = parse_config(text, ["cluster.service.context=null"], values)  # a pod deploys to where it runs
    _require_runs_in_pods(config)
    return config


def compiled_settings(config: Config) -> dict[str, Any]:
    """Returns the settings that are fixed when a pipeline is compiled, by dotted key."""
    gpu, device = config.cluster.pods.train.gpu, config.train.device
    if device == "cuda" and not gpu:
        raise InputError("train.device is cuda, but cluster.pods.train.gpu is false, so no pod has a GPU.")
    pods = config.cluster.pods.model_dump(mode="json")
    nested = {f"{pod}.{key}": value for pod in ("steps", "train") for key, value in pods.pop(pod).items()}
    settings = {f"cluster.pods.{key}": value for key, value in (pods | nested).items()}
    return {"train.models": list(config.train.models)} | settings


def config_text(config: Config) -> str:
    """Returns YAML that parses back to `config`. KFP would turn the integers of a structure into doubles."""
    text = yaml.dump(config.model_dump(exclude_unset=True), Dumper=_Dumper, sort_keys=False, width=2**31)
    # In a container's arguments, Kubernetes would expand $(NAME), and Argo and KFP {{name}}.
    return text.replace("$", r"\x24").replace("{{", r"\x7b\x7b")


def _require_runs_in_pods(config: Config) -> None:
    compiled_settings(config)
    if config.train.device == "cpu" and config.cluster.pods.train.gpu:
        raise InputError(
            "train.device is cpu, but the pipeline asks for GPUs. "
            "Compile one without, by setting cluster.pods.train.gpu to false."
        )
    if Folder(config.workdir).is_local:
        raise InputError(f'Steps share no disk, so workdir must be an s3:// URL, and not "{config.workdir}".')
    if (storage := config.engine.storage) and Folder(storage).is_local:
        raise InputError(f'Steps share no disk, so engine.storage must be an s3:// URL, and not "{storage}".')
    for table in TABLES:
        if (path := getattr(config.data, table).path) and scheme_of(path) in ("file", "sqlite"):
            raise InputError(
                f'A pod cannot read "{path}". Set data.{table}.path to the URL of a bucket or a database.'
            )


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Double-quotes text that `config_text` will escape, since no other YAML style has escapes."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if set(text) & set("${") else None)


_Dumper.add_representer(str, _Dumper.represent_text)
