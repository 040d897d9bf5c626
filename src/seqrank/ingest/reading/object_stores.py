"""Opens the object stores that source files can be in: S3, Google Cloud Storage and Azure Blob Storage."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fsspec

from seqrank.core.documents import digest
from seqrank.core.errors import InputError
from seqrank.core.source_locations import GCS_KEY_VARIABLE

_EXTRAS = {"gs": "gcs", "az": "azure"}  # that install each store's library
_SIGNATURE = re.compile(r"(?<=sig=)[^&\s'\"]+")  # the secret part of an Azure SAS token, within a URL


def open_store(scheme: str) -> fsspec.AbstractFileSystem:
    """Returns the file system of "s3", "gs" or "az". Each library finds its own credentials."""
    options: dict[str, Any] = {"use_listings_cache": False}
    if scheme == "gs":
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "true")
        # The experimental client looks up each bucket's type over gRPC, which reading files does not need.
        os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        options |= {"access": "read_only"} | _gcs_key()
    try:
        return fsspec.filesystem(scheme, **options)
    except ImportError as error:
        raise InputError(
            f'To read {scheme}:// files, install seqrank with its "{_EXTRAS[scheme]}" extra.'
        ) from error


def object_version(path: str, details: dict[str, Any]) -> str:
    """Returns a digest that changes whenever the object's bytes do, without downloading it."""
    if "ETag" in details:  # S3's is a hash of the bytes
        return digest(details["ETag"], str(details["size"]))
    # The others' tell apart only the versions of one object.
    return digest(path, details["etag"], str(details["size"]))


@contextmanager
def store_errors(url: str) -> Iterator[None]:
    """Turns each library's own errors into an OSError that names the location and holds no secret."""
    try:
        yield
    except InputError, FileNotFoundError:
        raise
    except Exception as error:
        cause = _SIGNATURE.sub("...", " ".join(str(error).splitlines()[:2])).rstrip(".")
        advice = {
            "gs": f" Credentials come from {GCS_KEY_VARIABLE}, or else are Google's default ones.",
            "az": " Credentials come from AZURE_STORAGE_CONNECTION_STRING or AZURE_STORAGE_ACCOUNT_NAME.",
        }.get(url.partition("://")[0], "")
        raise OSError(f"Cannot read {url}: {cause}.{advice}") from None


def _gcs_key() -> dict[str, Any]:
    if not (text := os.environ.get(GCS_KEY_VARIABLE)):
        return {}
    try:
        return {"token": dict(json.loads(text))}
    except ValueError, TypeError:
        raise InputError(f"{GCS_KEY_VARIABLE} must hold a key file's JSON text, and not its path.") from None
