import pytest

from tests.serving.shop import Shop


@pytest.fixture(scope="package")
def shop(trained, tmp_path_factory):
    """Shared between tests, so each posts items and users of its own."""
    return Shop(trained, tmp_path_factory.mktemp("pages"))
