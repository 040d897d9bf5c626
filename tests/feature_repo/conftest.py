import pytest

from tests.feature_repo.logs import Log
from tests.servers import redis_server  # noqa: F401


@pytest.fixture(params=["sqlite", "redis"])
def log(request, tmp_path):
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else None
    return Log(tmp_path, url)
