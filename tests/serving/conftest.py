import pytest

from seqrank.serving.deployment.launch import running
from tests.servers import redis_running
from tests.serving.sites import Site


@pytest.fixture(scope="package")
def sqlite_site(trained, tmp_path_factory):
    site = Site(trained, tmp_path_factory.mktemp("sqlite"))
    with running(str(site.workspace), workers=2) as site.url:
        yield site


@pytest.fixture(scope="package")
def redis_site(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("redis")
    with redis_running(folder) as server:
        site = Site(trained, folder, redis=server)
        with running(str(site.workspace), workers=2) as site.url:
            yield site


@pytest.fixture(params=["sqlite", "redis"])
def site(request):
    """Shared between tests: each leaves the champion as it found it, and time only moves forward."""
    return request.getfixturevalue(f"{request.param}_site")
