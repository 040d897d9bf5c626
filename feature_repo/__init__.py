"""The Feast feature store: its definitions, publishing to it, and reading users from it.

In: the committed log, sorted by user, and the journal's live events. Out: rows in Feast's online store, the
item state under `WORKDIR/features`, and a Feast repository in `WORKDIR/feast`.

Read `views.py` first, then `publishing/publisher.py`. Stored workspaces import `definitions`, `offline`,
`registry`, `repository` and `views` by name, so those modules cannot move.
"""

import os
import warnings


def _import_feast() -> None:
    """Imports Feast with typeguard's own off switch, which shortens the start of every step and worker."""
    # typeguard would compile Feast's classes again, to check their arguments' types. The user's keep theirs.
    was_set = "TYPEGUARD_DISABLE" in os.environ
    os.environ.setdefault("TYPEGUARD_DISABLE", "1")
    try:
        # Importing Feast switches on the deprecation warnings of every library. This restores the filters.
        with warnings.catch_warnings():
            import feast  # noqa: F401
    finally:
        if not was_set:
            del os.environ["TYPEGUARD_DISABLE"]


_import_feast()
