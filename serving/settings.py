"""The service's settings. They are environment variables, since BentoML starts the worker processes."""

import ipaddress
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace

WORKDIR, WORKERS, NO_AUTH = "SEQRANK_WORKDIR", "SEQRANK_WORKERS", "SEQRANK_NO_AUTH"
READ_KEY, WRITE_KEY = "SEQRANK_READ_KEY", "SEQRANK_WRITE_KEY"


@dataclass(frozen=True)
class ServiceSettings:
    workdir: str | None
    workers: int = 1
    read_key: str | None = field(default=None, repr=False)
    write_key: str | None = field(default=None, repr=False)
    no_auth: bool = False
    smoke_test_bundle: Path | None = (
        None  # a bundle to serve in the champion's place, leaving the workspace untouched
    )

    @classmethod
    def read(cls) -> Self:
        def given(name: str) -> str | None:
            return os.environ.get(name, "").strip() or None

        workers = given(WORKERS) or "1"
        if not workers.isdecimal() or not int(workers):
            raise InputError(f'{WORKERS} is "{workers}". It must be a whole number, 1 or more.')
        if given(READ_KEY) and given(READ_KEY) == given(WRITE_KEY):
            raise InputError(f"{READ_KEY} and {WRITE_KEY} must differ, or whoever may read could also write.")
        no_auth = (given(NO_AUTH) or "").lower() in ("1", "true", "yes")
        return cls(given(WORKDIR), int(workers), given(READ_KEY), given(WRITE_KEY), no_auth)

    def workspace(self) -> Workspace:
        if self.workdir is None:
            raise InputError(f"Set {WORKDIR} to the workspace that should be served.")
        return Workspace(self.workdir)

    @property
    def has_keys(self) -> bool:
        return bool(self.read_key or self.write_key)

    def closed_to(self, address: str) -> str | None:
        """Returns why the service may not answer on this local address, or None if it may."""
        if self.has_keys or self.no_auth or _is_loopback(address):
            return None
        return (
            f"Serving on {address} needs API keys. Set {READ_KEY} and {WRITE_KEY}, or, if the network is "
            f"trusted, opt out with --no-auth or {NO_AUTH}=1."
        )


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False
