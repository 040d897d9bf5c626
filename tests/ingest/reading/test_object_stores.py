"""Source files in Google Cloud Storage and Azure Blob Storage, on emulators."""

import base64
import re
import socket
import sys
import uuid

import fsspec
import pytest

from seqrank.components.kubeflow.pod_environment import adopt_storage_keys
from seqrank.core.errors import InputError
from seqrank.ingest.reading import sources
from seqrank.ingest.reading.object_stores import open_store
from tests.cli.in_process import seqrank
from tests.source_servers import azurite, gcs_emulator

T = 1_700_000_000
AZURE = "AZURE_STORAGE_CONNECTION_STRING"


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Stops, and fails the test for, any connection or name look-up that would leave this machine."""
    refused, connect, resolve = [], socket.socket.connect, socket.getaddrinfo

    def allowed(host):
        if host != "127.0.0.1":
            refused.append(host)
            raise ConnectionRefusedError(host)
        return host

    monkeypatch.setattr(socket.socket, "connect", lambda own, to: connect(own, (allowed(to[0]), *to[1:])))
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **more: resolve(allowed(host), *rest, **more)
    )
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon", "skip_instance_cache": True})
    yield
    assert refused == []


@pytest.fixture(scope="module")
def emulators(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulators")
    with gcs_emulator(folder) as gcs, azurite(folder) as azure:
        yield gcs | azure


def use(variables, scheme, monkeypatch):
    """Returns the store's file system, and the URL of a new folder in it."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    type(open_store(scheme)).clear_instance_cache()  # a client reads the environment once
    store = open_store(scheme)
    bucket = "shop"
    if scheme == "az":
        store.mkdir(bucket := uuid.uuid4().hex)
    return store, f"{scheme}://{bucket}/events"


def csv(*users):
    return ("user_id,item_id,timestamp\n" + "".join(f"{user},a,{T}\n" for user in users)).encode()


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_each_run_downloads_only_new_and_changed_files(emulators, scheme, site, monkeypatch):
    store, url = use(emulators, scheme, monkeypatch)
    store.pipe({f"{url}/day=1/a b.csv": csv("u"), f"{url}/_SUCCESS": b"x", f"{url}/now.csv": csv("v")})
    first = site.load(events=f"{url}/")
    fetched, fetch = [], sources.InputFile.fetch
    monkeypatch.setattr(
        sources.InputFile, "fetch", lambda file, to: fetched.append(file.name) or fetch(file, to)
    )
    assert site.load(events=url) == first

    store.pipe({f"{url}/day=2/a.csv": csv("w"), f"{url}/now.csv": csv("x")})
    site.load(events=url)
    assert set(fetched) == {"day=2/a.csv", "now.csv"}
    assert sorted(site.rows("events", "user_id")) == [("u",), ("v",), ("w",), ("x",)]
    in_folder = {file.url: file.content for file in sources.find(url)}
    for location, count in ((f"{url}/day=*/*.csv", 2), (f"{url}/now.csv", 1)):
        assert [in_folder[file.url] == file.content for file in sources.find(location)] == [True] * count

    assert seqrank("init", site.folder / "project", "--events", url).returncode == 0
    assert f"path: {url}" in (site.folder / "project/params.yaml").read_text()
    with pytest.raises(InputError, match=r"absent\.csv: no such file"):
        sources.find(f"{url}/absent.csv")


@pytest.mark.parametrize("ending", ["", "/a.csv", "/*.csv"])
def test_a_wrong_key_is_an_error_and_is_not_shown(emulators, ending, monkeypatch):
    store, url = use(emulators, "az", monkeypatch)
    store.pipe(f"{url}/a.csv", csv("u"))
    wrong = base64.b64encode(b"a wrong key").decode()
    # As in a Kubeflow pod.
    monkeypatch.setenv(
        f"SEQRANK_{AZURE}", re.sub("AccountKey=[^;]*", f"AccountKey={wrong}", emulators[AZURE])
    )
    adopt_storage_keys()
    store.clear_instance_cache()
    with pytest.raises(InputError, match=f"failed to authenticate.*{AZURE}") as refusal:
        sources.find(url + ending)
    assert wrong not in str(refusal.value)


def test_a_key_file_given_by_its_path_is_refused(monkeypatch):
    monkeypatch.setenv("SEQRANK_GCS_KEY", "/keys/gcs.json")
    with pytest.raises(InputError, match="JSON text, and not its path"):
        sources.find("gs://shop/events")


@pytest.mark.parametrize(("scheme", "library", "extra"), [("gs", "gcsfs", "gcs"), ("az", "adlfs", "azure")])
def test_a_missing_library_is_named_by_its_extra(scheme, library, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.setattr(sys.modules["fsspec.registry"], "registry", {})
    with pytest.raises(InputError, match=f'its "{extra}" extra'):
        sources.find(f"{scheme}://shop/events")
