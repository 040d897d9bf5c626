import pytest

from tests.serving.shop import Shop


@pytest.fixture(scope="package")
def shop(trained, tmp_path_factory):
    """Shared between tests, so each posts items and users of its own."""
    return Shop(trained, tmp_path_factory.mktemp("pages"))


@pytest.fixture
def few_candidates(shop, monkeypatch):
    """As in a large catalogue, retrieval hands over only a small part of the items."""
    limits = shop.worker.limits.model_copy(update={"recommend_candidates": 10})
    monkeypatch.setattr(shop.worker._loader, "limits", limits)
