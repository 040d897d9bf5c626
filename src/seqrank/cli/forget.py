"""The command that erases users."""

from typing import Annotated

import typer

from seqrank.cli import terminal
from seqrank.cli.options import Workdir, open_workspace

MOST_NAMED = 10
NOT_ERASED = (
    "Your source files, backups and exported Bentos. Runs leave these users out, but change none of them.",
    "DVC's artifacts and cache. After the next `dvc repro`, run `dvc exp remove -A` and "
    "`dvc gc --workspace`, with `--cloud` if you push.",
    "Kubeflow's artifacts. Delete the earlier runs, and their folders under the pipeline root.",
)


def forget(
    users: Annotated[list[str], typer.Argument(help="Their ids, as in the log. A visitor's is session:ID.")],
    workdir: Workdir = None,
) -> None:
    """Erase users from the log, the stores and derived data, and keep them out from now on."""
    from seqrank.components.forget import forget

    done = forget(workspace := open_workspace(workdir), users)
    linked, spared = done.linked
    counts = [*done.logged.items(), ("the journal", done.live), ("reports", done.reports)]
    removed = ", ".join(f"{name}: {count:,}" for name, count in counts if count)
    lines = [
        f"Erased. Rows removed from {removed}." if removed else "Erased. No rows were held under that id.",
        *[f"Their values were taken out of {done.bundles} bundles."] * bool(done.bundles),
        *[f"Ids that were linked to them, and erased too: {len(linked):,}."] * bool(linked),
        "Whatever arrives for them later is dropped.",
        "",
        "What remains:",
    ]
    remains = [f"A salted hash of each id, in {workspace}/erasures.json."]
    if spared:
        named = ", ".join(spared[:MOST_NAMED]) + (" and others" if len(spared) > MOST_NAMED else "")
        remains += [f"Users that the visitor signed in as, who may be other people: {named}."]
    if done.versions:
        remains += [
            "Their share of item counters and similarities, and hashes of their events, until a run.",
            f"Their share of the weights of {', '.join(done.versions)}. The next run "
            "trains from scratch: promote its version. Old ones are pruned by retention.versions.",
        ]
    if done.storage:
        remains += [f"Whatever a killed Spark run left in {done.storage}/scratch. Delete that between runs."]
    terminal.out.print("\n".join([*lines, *(f"- {each}" for each in (*remains, *NOT_ERASED))]))
