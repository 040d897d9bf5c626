"""The `seqrank` command. Heavy libraries are imported by the commands that need them."""

import sys
from importlib.metadata import version as installed
from typing import Annotated

import typer

from seqrank.cli import data, demo, forget, kfp, pipeline, registry, report, serve, terminal
from seqrank.core.errors import SeqrankError
from seqrank.core.gc_tuning import collect_less_often

# The extra that installs each optional library.
EXTRAS = dict.fromkeys(("torch", "great_expectations", "onnx", "matplotlib", "sklearn"), "train")
EXTRAS |= {"kfp": "kubeflow", "kubernetes": "kubeflow", "pyspark": "spark", "sqlalchemy": "sql"}

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    demo.demo,
    data.init,
    data.check,
    pipeline.run,
    pipeline.score,
    pipeline.recommend,
    serve.serve,
    registry.status,
    report.report,
    registry.models,
    registry.rollback,
    registry.unpin,
    registry.promote,
    registry.recovered,
    serve.trial,
    serve.bento,
    forget.forget,
    data.simulate,
    pipeline.step,
):
    # With an explicit short_help, the list of commands wraps a summary and does not truncate it.
    app.command(short_help=command.__doc__)(command)
app.add_typer(kfp.app, name="kfp")


def _print_version(asked: bool) -> None:
    if asked:
        print(installed("seqrank"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turns a site's behaviour log into a gated, live ranking service."""


def main() -> None:
    collect_less_often()
    terminal.install()
    try:
        app()
    except SeqrankError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(str(error), 1)
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        _fail(f'This command needs {error.name}: install seqrank with its "{EXTRAS[error.name]}" extra.', 1)


def _fail(message: str, code: int) -> None:
    terminal.err.print(f"Error: {message}", style="red")
    sys.exit(code)
