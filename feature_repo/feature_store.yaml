# Runs Feast's CLI from this folder against a local workspace with the SQLite store:
#   SEQRANK_WORKDIR=$PWD/workspace feast -c feature_repo apply
# Every workspace, on Redis or S3 too, holds a repository of its own: feast -c WORKDIR/feast apply
project: seqrank
provider: local
registry:
  registry_store_type: seqrank.feature_repo.registry.WorkspaceRegistryStore
  path: ${SEQRANK_WORKDIR}/feast/registry.db
online_store:
  type: sqlite
  path: ${SEQRANK_WORKDIR}/feast/online.db
offline_store:
  type: seqrank.feature_repo.offline.LogOfflineStore
entity_key_serialization_version: 3
