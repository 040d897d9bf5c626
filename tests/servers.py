"""A real Redis on a free loopback port."""

import signal
import subprocess
from contextlib import contextmanager

import pytest
import redis

from tests.cluster.servers import eventually, free_ports, program

DURABLE = ("--appendonly", "yes", "--appendfsync", "always", "--maxmemory-policy", "noeviction", "--save", "")


class RedisServer:
    def __init__(self, folder, password=None, options=()):
        self.options = options
        self.folder, self.password, self.port = folder, password, free_ports(1)[0]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, password=password, socket_timeout=30, retry=None)

    def start(self):
        """After `kill`, it comes back with what it had written to disk."""
        where = ("--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.folder))
        secret = ("--requirepass", self.password) if self.password else ()
        command = [program("redis-server"), *where, *DURABLE, *secret, *self.options]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        eventually(self.client.ping, self.process)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def stalled(self):
        """It keeps its connections and answers nothing."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


@contextmanager
def redis_running(folder, password=None, options=()):
    folder.mkdir(exist_ok=True)
    server = RedisServer(folder, password, options)
    server.start()
    try:
        yield server
    finally:
        server.kill()


@pytest.fixture
def redis_server(tmp_path_factory):
    with redis_running(tmp_path_factory.mktemp("redis")) as server:
        yield server
