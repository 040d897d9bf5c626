"""Stores Feast's registry as a file in the workspace."""

from pathlib import Path

from feast.infra.registry.registry_store import RegistryStore
from feast.protos.feast.core.Registry_pb2 import Registry
from feast.repo_config import RegistryConfig

from seqrank.core.storage.folder import Folder


class WorkspaceRegistryStore(RegistryStore):
    """Writes the same file as Feast's own registry stores, but atomically, and to S3 without boto3."""

    def __init__(self, registry_config: RegistryConfig, repo_path: Path) -> None:
        folder, _, self._name = registry_config.path.rpartition("/")
        self._folder = Folder(folder or repo_path)

    def get_registry_proto(self) -> Registry:
        if (stored := self._folder.read(self._name)) is None:
            raise FileNotFoundError(f"{self._folder} holds no Feast registry.")
        return Registry.FromString(stored)

    def update_registry_proto(self, registry_proto: Registry) -> None:
        registry_proto.last_updated.GetCurrentTime()
        self._folder.write(self._name, registry_proto.SerializeToString())

    def teardown(self) -> None:
        self._folder.remove(self._name)
