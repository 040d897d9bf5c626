"""A digest of seqrank's own source, so that changing the code invalidates cached results."""

from functools import cache
from pathlib import Path

from seqrank.core.documents import digest

PACKAGE = Path(__file__).parents[1]


@cache
def code_digest() -> str:
    """Returns a digest of every source file of the package, including any model that you add."""
    found = (file for file in PACKAGE.rglob("*", recurse_symlinks=True) if file.suffix in (".py", ".jinja"))
    sources = sorted((file.relative_to(PACKAGE).as_posix(), file.read_bytes()) for file in found)
    return digest(*(part for source in sources for part in source))
