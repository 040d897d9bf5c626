from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqrank.components.ingest import ingest
from seqrank.core.config import Config
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest, files
from seqrank.ingest.log.commit import commit


class Site:
    """A user's folder of files, and a workspace beside it."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.workspace = Workspace(folder / "workspace")
        self.out = folder / "out"

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    def config(self, checks=None, engine=None, **data):
        sections = {"data": data, "checks": checks, "engine": engine}
        return Config.model_validate({"workdir": str(self.workspace), **sections})

    def stage(self, **data):
        return ingest(self.config(**data), self.out)

    def load(self, **data):
        """Ingests and commits, without validating."""
        manifest = self.stage(**data)
        commit(self.workspace, manifest)
        return manifest

    def run(self, checks=None, **data):
        """Ingests, validates and commits, as a run does. Returns the checks."""
        from seqrank.components.validate import validate
        from seqrank.ingest.validation.results import DataChecks

        manifest = self.stage(**data)
        validate(self.config(checks, **data), self.out, self.folder / "checks")
        commit(self.workspace, manifest)
        return DataChecks.load(self.folder / "checks")

    def manifest(self):
        return self.workspace.log.load(Manifest)

    def rows(self, table, *columns):
        """The committed rows, oldest delivery first, with times in milliseconds."""
        found = []
        for path in files(self.workspace, self.manifest(), table):
            part = pq.read_table(path)
            time = "timestamp" if "timestamp" in part.column_names else "valid_from"
            times = part[time].cast(pa.timestamp("ms")).cast(pa.int64())
            found += part.drop(time).append_column(time, times).to_pylist()
        return [tuple(row.get(name) for name in columns) for row in found] if columns else found

    def log_bytes(self):
        return {
            path: path.read_bytes() for path in Path(self.workspace.log.path).rglob("*") if path.is_file()
        }


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture(scope="session")
def new_site(tmp_path_factory):
    return lambda: Site(tmp_path_factory.mktemp("site"))
