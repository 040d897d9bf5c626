"""The Feast feature store: its definitions, publishing to it, and reading users from it.

In: the committed log, sorted by user, and the journal's live events. Out: rows in Feast's online store, the
item state under `WORKDIR/features`, and a Feast repository in `WORKDIR/feast`.

Read `views.py` first, then `publishing/publisher.py`. Stored workspaces import `definitions`, `offline`,
`registry`, `repository` and `views` by name, so those modules cannot move.
"""

import warnings

# Importing Feast switches on the deprecation warnings of every library. This restores the filters.
with warnings.catch_warnings():
    import feast  # noqa: F401
