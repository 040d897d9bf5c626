"""Folders on a disk and on a real S3-compatible server."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from seqrank.core.errors import ConflictError, InputError
from seqrank.core.storage.folder import Folder
from tests.cluster.servers import free_ports, using_storage


@pytest.fixture
def remote(s3_server):
    with using_storage(s3_server):
        yield Folder(f"s3://seqrank/{uuid.uuid4().hex}")


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return Folder(tmp_path / "folder") if request.param == "disk" else request.getfixturevalue("remote")


def test_an_absent_folder_is_empty(folder):
    assert (folder.names(), folder.read("a"), folder.exists("a")) == ([], None, False)
    folder.remove("a")


def test_files_are_written_listed_replaced_and_removed(folder):
    for name, data in {"b": b"old", "a/deep/c": b"", "ab": b"1", ".hidden": b"1"}.items():
        folder.write(name, data)
    folder.write("b", b"new")
    assert folder.names() == ["a", "ab", "b"]
    assert (folder.read("b"), (folder / "a").read("deep/c")) == (b"new", b"")

    folder.remove("a")
    assert (folder.exists("a/deep/c"), folder.read("ab")) == (False, b"1")


def test_an_uploaded_folder_comes_back_whole(folder, tmp_path):
    (source := tmp_path / "source").mkdir()
    files = {"card": b"card", "weights": bytes(range(256)) * 4096}
    for name, data in files.items():
        (source / name).write_bytes(data)
    folder.upload_folder(source, last="card")

    assert {file.name: file.read_bytes() for file in folder.local().iterdir()} == files
    folder.forget()
    assert folder.local("card").read_bytes() == b"card"


def test_a_swap_needs_what_is_there(folder):
    with pytest.raises(ConflictError):
        folder.swap("pointer", b"gone", b"v0")
    folder.swap("pointer", None, b"v1")
    folder.swap("pointer", b"v1", b"v2")
    for stale in (None, b"v1"):
        with pytest.raises(ConflictError, match="changed by another process"):
            folder.swap("pointer", stale, b"v3")
    assert folder.read("pointer") == b"v2"


@pytest.mark.parametrize("before", [None, b"v0"])
def test_of_racing_swaps_one_wins(folder, before, monkeypatch):
    if before:
        folder.write("pointer", before)
    # Each has read the old content by the time that any writes, so only the server can tell them apart.
    line, put_if = threading.Barrier(4, timeout=120), Folder._put_if
    monkeypatch.setattr(Folder, "_put_if", lambda *given: (line.wait(), put_if(*given))[1])
    with ThreadPoolExecutor(4) as pool:
        tries = {data: pool.submit(folder.swap, "pointer", before, data) for data in (b"a", b"b", b"c", b"d")}

    losers = [data for data, tried in tries.items() if isinstance(tried.exception(), ConflictError)]
    assert len(losers) == 3
    assert {folder.read("pointer")} == tries.keys() - set(losers)


def test_a_swap_that_is_sent_twice_is_no_conflict(remote, monkeypatch):
    put_if = Folder._put_if
    monkeypatch.setattr(Folder, "_put_if", lambda *given: put_if(*given) and put_if(*given))
    remote.swap("pointer", None, b"v1")
    assert remote.read("pointer") == b"v1"


def test_a_server_that_ignores_conditions_is_refused(remote, monkeypatch):
    remote.require_conditional_writes()
    call = remote.fs.call_s3

    def unconditional(method, IfMatch=None, IfNoneMatch=None, **given):
        return call(method, **given)

    monkeypatch.setattr(remote.fs, "call_s3", unconditional)
    with pytest.raises(InputError, match="ignores conditional writes"):
        remote.require_conditional_writes()
    assert remote.fs.find(remote.path) == []


def test_a_missing_bucket_is_not_an_empty_folder(remote):
    with pytest.raises(InputError, match="no such bucket"):
        Folder("s3://mistyped/workspace").read("registry.json")


def test_a_wrong_key_is_not_an_empty_folder(s3_server):
    with using_storage(s3_server | {"AWS_SECRET_ACCESS_KEY": "wrong"}):
        folder = Folder("s3://seqrank/workspace")
        for call in (lambda: folder.read("a"), folder.names, lambda: folder.exists("a")):
            with pytest.raises(
                PermissionError, match=r"No access to s3://seqrank/workspace.*AWS_ACCESS_KEY_ID"
            ):
                call()


def test_a_server_that_is_down_is_named(s3_server):
    down = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}", "AWS_MAX_ATTEMPTS": "1"}
    with using_storage(s3_server | down), pytest.raises(OSError, match="Storage at s3://seqrank/a failed"):
        Folder("s3://seqrank/a").read("b")


def test_other_protocols_are_refused():
    with pytest.raises(InputError, match="a local path or an s3:// URL"):
        Folder("gs://bucket/workspace")
