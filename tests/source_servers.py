"""Servers on loopback that sources are read from: a real PostgreSQL, and emulators of GCS and Azure."""

import base64
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.cluster.servers import eventually, free_ports, program, started


class Postgres:
    password = f"p@ss/%41:{secrets.token_hex(8)}"  # with characters that mean something in a URL

    def __init__(self, port):
        self.port = port

    def connect(self, autocommit=True):
        where = {"host": "127.0.0.1", "port": self.port, "dbname": "postgres"}
        return psycopg.connect(**where, user="shop", password=self.password, autocommit=autocommit)

    @contextmanager
    def database(self):
        """Empties the database, and yields a connection to it and its URL."""
        with self.connect() as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
            yield connection, f"postgresql://shop@127.0.0.1:{self.port}/postgres"


def insert(connection, table, frame):
    with connection.cursor().copy(
        f"COPY {table} ({', '.join(frame.columns)}) FROM STDIN (FORMAT csv)"
    ) as copy:
        copy.write(frame.to_csv(index=False, header=False))


@contextmanager
def postgres():
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
    user, server = "nobody" if os.geteuid() == 0 else None, Postgres(*free_ports(1))
    with tempfile.TemporaryDirectory(prefix="postgres-") as name:
        (folder := Path(name)).joinpath("password").write_text(server.password)
        if user:
            shutil.chown(folder, user)
        options = (
            "--username=shop",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-sync",
        )
        subprocess.run(
            [program("initdb"), *options, "data"], cwd=folder, user=user, capture_output=True, check=True
        )
        command = ("postgres", "-D", "data", "-h", "127.0.0.1", "-p", server.port, "-k", "", "-F")
        with started(command, folder, user=user) as process:
            eventually(lambda: server.connect().close() or True, process)
            yield server
            process.send_signal(signal.SIGQUIT)  # a kill would leave its shared memory behind
            process.wait()


@contextmanager
def gcs_emulator(folder):
    """Starts an emulator with the bucket `shop`. Yields its environment variables."""
    [port] = free_ports(1)
    options = ("--host=127.0.0.1", f"--port={port}", "--default-bucket=shop", "--in-memory")
    command = ("env", sys.executable, "-m", "gcp_storage_emulator", "start", *options)
    with started(command, folder) as process:
        _wait_for(port, process)
        yield {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"}


@contextmanager
def azurite(folder):
    """Starts an emulator with one account and no container. Yields its environment variables."""
    [port], key = free_ports(1), base64.b64encode(secrets.token_bytes(32)).decode()
    options = ("--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck")
    command = ("azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", port, *options)
    with started(command, folder, env=os.environ | {"AZURITE_ACCOUNTS": f"seqrank:{key}"}) as process:
        _wait_for(port, process)
        account = f"AccountName=seqrank;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/seqrank"
        yield {"AZURE_STORAGE_CONNECTION_STRING": f"DefaultEndpointsProtocol=http;{account}"}


def _wait_for(port, process):
    eventually(lambda: socket.create_connection(("127.0.0.1", port)).close() or True, process)
