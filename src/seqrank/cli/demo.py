"""`seqrank demo`: trains and serves a model on the simulated shop."""

import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from seqrank.cli import terminal
from seqrank.cli.options import Overrides
from seqrank.core.config import parse_config
from seqrank.core.errors import SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.release.report_store import file_of

CANDIDATES, SHOWN_ITEMS = 30, 5


def demo(
    workdir: Annotated[str | None, typer.Option(help="Keep the workspace in this folder.")] = None,
    overrides: Overrides = None,
) -> None:
    """Simulate a shop, train on it, gate, serve, and fetch a ranking and recommendations over HTTP."""
    from seqrank.pipelines.local import run_pipeline
    from seqrank.serving.deployment.launch import call, running

    with tempfile.TemporaryDirectory(prefix="seqrank-demo-") as scratch:
        settings = "{data: {simulate: {}}, train: {epochs: 2}}"
        config = parse_config(settings, overrides or (), {"workdir": workdir or scratch})
        terminal.err.print("Training on a simulated shop.")
        version = run_pipeline(config)
        terminal.print_verdict(version)
        if version.outcome != "promoted":
            raise SeqrankError("The demo has no champion to serve.")
        page = Workspace(config.workdir).reports.local(file_of(version.name))
        if not workdir:  # the temporary workspace is about to be deleted
            page = Path(shutil.copy(page, tempfile.mkdtemp(prefix="seqrank-report-")))
        request = _example_request(config.workdir)
        with running(config.workdir) as url:
            answer = call(f"{url}/rank", request)
            anchor = answer["items"][0]["item_id"]
            product_page = {"anchor_items": [anchor], "top_k": SHOWN_ITEMS, "max_per": {"brand": 1}}
            related = call(f"{url}/recommend", product_page)

    terminal.out.print(
        f"\nPOST {url}/rank: the best {SHOWN_ITEMS} of {CANDIDATES} items "
        f"for user {request['user_id']}, by {answer['model_version']}"
    )
    _print_items(answer)
    terminal.out.print(f"\nPOST {url}/recommend: for the product page of {anchor}, one item from each brand")
    _print_items(related)
    following = f"serve --workdir {shlex.quote(workdir)}" if workdir else "init my-shop --events FILE"
    terminal.out.print(f"\nReport: {page}\nNext: seqrank {following}")


def _print_items(answer: dict[str, Any]) -> None:
    ranking = terminal.table("item", "score")
    for item in answer["items"]:
        ranking.add_row(item["item_id"], terminal.figure(item["score"]))
    terminal.out.print(ranking)


def _example_request(workdir: str) -> dict[str, Any]:
    """Returns a request for the log's most recent user, with its most recent items as candidates."""
    import pyarrow.parquet as pq

    from seqrank.core.workspace.manifest import Manifest, files

    workspace = Workspace(workdir)
    newest = files(workspace, workspace.log.load(Manifest) or Manifest(), "events")[-1]
    events = pq.read_table(newest).sort_by([("timestamp", "descending")])
    item_ids = events["item_id"].unique().to_pylist()[:CANDIDATES]
    return {"user_id": events["user_id"][0].as_py(), "item_ids": item_ids, "top_k": SHOWN_ITEMS}
