import os

import pytest

# No test may ask a cloud's metadata service for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_GCE_CHECK"] = "true"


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

    config = tiny_config(tmp_path_factory.mktemp("trained"))
    assert run_pipeline(config).outcome == "promoted"
    return config
