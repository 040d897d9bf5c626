import os

import pytest
from filelock import FileLock

from seqrank.core.gc_tuning import collect_less_often

collect_less_often()
# No test may ask a cloud's metadata service for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_GCE_CHECK"] = os.environ["GCSFS_NO_TELEMETRY"] = "true"
os.environ["AZURE_TOKEN_CREDENTIALS"] = "EnvironmentCredential"
# The tests themselves run side by side.
os.environ["OMP_NUM_THREADS"] = "1"

# Workers take the files in this order, and the rest between the two lists. While one builds `trained`, and so
# compiles the Numba kernels, the other has tests that need few. Short files come last, so both end together.
FIRST = ("components/test_score", "core/", "pipelines/kubeflow/test_submission", "ingest/")
LAST = ("serving/", "feature_repo/", "release/", "scoring/")


def pytest_collection_modifyitems(items):
    def place(item):
        name = item.nodeid.removeprefix("tests/")
        return next(
            (at for at, start in enumerate((*FIRST, None, *LAST)) if start and name.startswith(start)),
            len(FIRST),
        )

    items.sort(key=place)


@pytest.fixture(scope="session", autouse=True)
def bentoml_home(tmp_path_factory):
    """Keeps the tests' models out of the user's own BentoML store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENTOML_HOME", str(tmp_path_factory.mktemp("bentoml")))
        yield


@pytest.fixture(scope="session")
def trained(tmp_path_factory, bentoml_home):
    """The config of a workspace after one whole run on a tiny shop. Copy the folder before changing it."""
    from seqrank.pipelines.local import run_pipeline
    from tests.workspaces import tiny_config

    # The workers' folders are side by side, and they share this one.
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    config, done = tiny_config(shared / "trained"), shared / "trained.done"
    with FileLock(shared / "trained.lock"):
        if not done.exists():
            assert run_pipeline(config).outcome == "promoted"
            done.touch()
    return config


@pytest.fixture(scope="session")
def wheel(tmp_path_factory, bentoml_home):
    """seqrank's wheel, built and installed in an environment of its own."""
    from tests.cli.wheel import Installation

    return Installation(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def shop_dataset(tmp_path_factory):
    """A tiny shop with impressions, attributes of every kind, profiles and context."""
    from tests.workspaces import make_dataset, tiny_config

    folder = tmp_path_factory.mktemp("shop")
    return make_dataset(tiny_config(folder / "workspace"), folder)


@pytest.fixture(scope="session")
def sampled_dataset(tmp_path_factory):
    """The same shop without impressions, so that negatives are sampled."""
    from tests.workspaces import make_dataset, tiny_config

    folder = tmp_path_factory.mktemp("sampled")
    return make_dataset(tiny_config(folder / "workspace", "data.simulate.impressions=false"), folder)


@pytest.fixture(scope="session")
def postgres_server():
    from tests.source_servers import postgres

    with postgres() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The environment variables that lead to a real S3-compatible server."""
    from tests.cluster.servers import seaweedfs

    with seaweedfs(tmp_path_factory.mktemp("s3")) as variables:
        yield variables
