"""Parses Redis's address and credentials. The password comes from the environment, and is never stored."""

import os
import ssl
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

from seqrank.core.errors import InputError

URL_VARIABLE, PASSWORD_VARIABLE = "SEQRANK_REDIS_URL", "SEQRANK_REDIS_PASSWORD"
CA_VARIABLE = "SEQRANK_REDIS_CA"


@dataclass(frozen=True)
class RedisAddress:
    host: str
    port: int
    db: int
    ssl: bool
    username: str | None
    password: str | None = field(repr=False)
    ca_certificate: str | None = field(default=None, repr=False)  # a private CA's certificate, as PEM text

    @classmethod
    def resolve(cls, url: str | None) -> Self:
        """Parses SEQRANK_REDIS_URL if it is set, and otherwise `url`.

        The variable wins because a pod and a laptop may reach the same Redis by different names.
        """
        source = URL_VARIABLE if os.environ.get(URL_VARIABLE) else "store.url"
        # The URL may hold a password, so the message never repeats it.
        fault = InputError(f"{source} must be a URL such as redis://host:6379/0, or rediss:// for TLS.")
        try:
            parts = urlsplit(os.environ.get(URL_VARIABLE) or url or "")
            port, db = parts.port or 6379, int(parts.path.strip("/") or 0)
        except ValueError:
            raise fault from None
        host = parts.hostname
        if parts.scheme not in ("redis", "rediss") or not host or parts.query or set(host) & set(":,="):
            raise fault
        password = unquote(parts.password or "") or os.environ.get(PASSWORD_VARIABLE) or None
        secure, username = parts.scheme == "rediss", unquote(parts.username or "") or None
        return cls(host, port, db, secure, username, password, _ca_certificate(secure))

    def __str__(self) -> str:
        user = f"{quote(self.username, safe='')}@" if self.username else ""
        return f"redis{'s' * self.ssl}://{user}{self.host}:{self.port}/{self.db}"

    def connect(self, timeout: float) -> Any:
        from seqrank.core.storage.redis_client import PrimaryRedis

        return PrimaryRedis(self.host, self.port, **self.options(timeout))

    def options(self, timeout: float | None) -> dict[str, Any]:
        """Returns redis-py's keyword arguments. Retries are off, since they would multiply timeouts."""
        given = {"db": self.db, "ssl": self.ssl, "username": self.username, "password": self.password}
        given |= {"ssl_ca_data": self.ca_certificate} if self.ca_certificate else {}
        return given | {"socket_timeout": timeout, "socket_connect_timeout": timeout, "retry": None}


def _ca_certificate(secure: bool) -> str | None:
    if not (text := os.environ.get(CA_VARIABLE, "").strip()):
        return None
    if not secure:
        raise InputError(f"{CA_VARIABLE} is set, but Redis's URL has no TLS. Start it with rediss://.")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except ssl.SSLError, TypeError:
        raise InputError(f"{CA_VARIABLE} must hold a PEM certificate's text, and not its path.") from None
    return text
