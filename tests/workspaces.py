"""Small projects on the simulated shop, for tests that need real datasets, bundles and workspaces."""

from pathlib import Path

from seqrank.core.config import Config, parse_config

TINY = """
data:
  simulate: {users: 400, items: 120, days: 8}
features: {history: 12, snapshots: 2, similarity: {rank: 8, neighbours: 16}}
train: {epochs: 1, batch: 64, precision: fp32}
"""


def tiny_config(workdir: Path | str, *overrides: str) -> Config:
    return parse_config(TINY, overrides, {"workdir": str(workdir)})


def make_dataset(config: Config, folder: Path):
    """Ingest and features alone. The manifest and dataset land in `folder`."""
    from seqrank.components.features import features
    from seqrank.components.ingest import ingest
    from seqrank.features.dataset import Dataset

    ingest(config, folder / "manifest")
    features(config, folder / "manifest", folder / "dataset")
    return Dataset.load(folder / "dataset")
