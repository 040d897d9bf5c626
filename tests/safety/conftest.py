import shutil

import pytest

from tests.ingest.conftest import Site as Files
from tests.safety.service import Service
from tests.serving.sites import Site


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture
def site(trained, tmp_path):
    return Site(trained, tmp_path)


@pytest.fixture
def service(site):
    return Service(site.workspace)


@pytest.fixture
def copy_of(tmp_path):
    """From the config of a trained workspace to that of a copy."""

    def copy(config, **changes):
        shutil.copytree(config.workdir, tmp_path / "copy")
        return config.model_copy(update={"workdir": str(tmp_path / "copy"), **changes})

    return copy
