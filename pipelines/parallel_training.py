"""Trains the models of a local run side by side.

A step of these networks is too small to keep several cores busy, so each model gets a process. They fork
from one launcher, which imports PyTorch once and owes nothing to the caller's threads or `__main__`.
"""

import json
import logging
import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Self

from seqrank.core import progress
from seqrank.core.config import Config
from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.gc_tuning import collect_less_often


class TrainingPool:
    """The launcher starts at once, and loads PyTorch while the run prepares its data."""

    def __enter__(self) -> Self:
        command = [sys.executable, "-P", "-m", __name__]
        self._launcher = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        return self

    def __exit__(self, *_: object) -> None:
        with self._launcher:
            self._launcher.kill()

    @contextmanager
    def training(
        self, config: Config, dataset: Path, outs: Mapping[str, Path], finished: Callable[[Path], None]
    ) -> Iterator[None]:
        """Trains each model into its folder while the body runs, and waits for them after it."""
        launcher, failures, trained = self._launcher, list[SeqrankError](), list[str]()
        assert launcher.stdin and launcher.stdout
        if outs:
            job = {"config": config.model_dump_json(), "dataset": dataset, "outs": outs}
            with suppress(BrokenPipeError):  # the launcher has ended, and has said why
                os.write(launcher.stdin.fileno(), json.dumps(job, default=str).encode() + b"\n")
        else:
            launcher.kill()

        def done(model: str) -> None:
            finished(outs[model])
            trained.append(model)

        relay = threading.Thread(target=_relay, args=(launcher.stdout, done, failures))
        relay.start()
        try:
            yield
            relay.join()
        finally:
            launcher.stdin.close()
            relay.join()
        if missing := [model for model in outs if model not in trained]:
            raise failures[0] if failures else SeqrankError(f"Training {', '.join(missing)} stopped early.")


def _relay(lines: Iterator[str], done: Callable[[str], None], failures: list[SeqrankError]) -> None:
    """Shows the trainers' progress as this process's own."""
    tasks: dict[str, tuple[ExitStack, progress.Advance]] = {}
    for line in lines:
        match json.loads(line):
            case ["begin", name, total]:
                tasks[name] = (stack := ExitStack(), stack.enter_context(progress.task(name, total)))
            case ["advance", name, amount]:
                tasks[name][1](amount)
            case ["end", name]:
                tasks.pop(name)[0].close()
            case ["note", text]:
                progress.log.info("%s", text)
            case ["failed", text, code]:
                failures.append((InputError if code == InputError.exit_code else SeqrankError)(text))
            case ["done", model]:
                done(model)
    for stack, _ in tasks.values():
        stack.__exit__(SeqrankError, SeqrankError(), None)


def _launch() -> None:
    collect_less_often()
    # Whatever a library prints goes to stderr, and leaves the channel clean.
    channel = os.dup(1)
    os.dup2(2, 1)
    from seqrank.components.train import train

    if not (line := sys.stdin.readline()):
        return
    job = json.loads(line)

    def say(*message: object) -> None:
        os.write(channel, json.dumps(message).encode() + b"\n")

    @contextmanager
    def display(name: str, total: float | None) -> Iterator[progress.Advance]:
        say("begin", name, total)
        yield lambda amount: say("advance", name, amount)
        say("end", name)

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say("note", record.getMessage())

    def one(model: str, out: str) -> None:
        threading.Thread(target=_end_with_the_run, daemon=True).start()
        try:
            config = Config.model_validate_json(job["config"])
            train(config, model, Path(job["dataset"]), Path(out), beside=len(job["outs"]))
        except (SeqrankError, OSError) as error:
            say("failed", str(error), getattr(error, "exit_code", 1))
            sys.exit(1)
        say("done", model)

    progress.show_with(display)
    progress.log.addHandler(Notes())
    progress.log.setLevel(logging.INFO)
    fork = multiprocessing.get_context("fork")
    running = {
        model: fork.Process(target=one, args=(model, out), daemon=True) for model, out in job["outs"].items()
    }
    for process in running.values():
        process.start()
    while running and wait([process.sentinel for process in running.values()]):
        for model in [model for model, process in running.items() if not process.is_alive()]:
            if (code := running.pop(model).exitcode or 0) < 0:
                say(
                    "failed",
                    f"Training {model} was killed by signal {-code}; it may have run out of memory.",
                    1,
                )
            if code:
                return  # which ends the others, since they are daemons


def _end_with_the_run() -> None:
    """The run holds the other end of stdin, so this returns when it ends, even by `kill -9`."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    _launch()
