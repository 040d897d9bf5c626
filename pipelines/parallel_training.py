"""Trains the models of a local run in parallel, one process each.

A training step of these networks is too small to keep several cores busy. The processes fork from a
launcher, which is a fresh interpreter: PyTorch is imported once, and the caller's threads and `__main__`
are not inherited. The launcher reads one JSON job from stdin, and writes JSON messages to stdout.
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
from multiprocessing.synchronize import RLock
from pathlib import Path
from typing import Self

from seqrank.core import progress
from seqrank.core.config import Config
from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.gc_tuning import collect_less_often


class TrainingPool:
    """Owns the launcher process, which starts on entry and imports PyTorch while the data is prepared."""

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
    """Reads the launcher's messages: shows their progress here, and collects results and failures."""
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
    """The launcher's main function. It forks a process for each model, and stops at the first failure."""
    collect_less_often()
    # Send what libraries print to stderr, so that stdout carries only messages.
    channel = os.dup(1)
    os.dup2(2, 1)
    import torch

    from seqrank.components.train import train

    # The first optimizer imports PyTorch's compiler. Here that happens once, while the data is prepared.
    torch.optim.Adam([torch.empty(0)])

    if not (line := sys.stdin.readline()):
        return
    job = json.loads(line)

    def send(*message: object) -> None:
        os.write(channel, json.dumps(message).encode() + b"\n")

    @contextmanager
    def display(name: str, total: float | None) -> Iterator[progress.Advance]:
        send("begin", name, total)
        yield lambda amount: send("advance", name, amount)
        send("end", name)

    class ForwardingHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send("note", record.getMessage())

    def train_one(model: str, out: str) -> None:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        try:
            config = Config.model_validate_json(job["config"])
            train(config, model, Path(job["dataset"]), Path(out), concurrent_models=len(job["outs"]))
        except (SeqrankError, OSError) as error:
            send("failed", str(error), getattr(error, "exit_code", 1))
            sys.exit(1)
        send("done", model)

    progress.show_with(display)
    progress.log.addHandler(ForwardingHandler())
    progress.log.setLevel(logging.INFO)
    fork = multiprocessing.get_context("fork")
    _compile_in_turns(fork.RLock())
    running = {
        model: fork.Process(target=train_one, args=(model, out), daemon=True)
        for model, out in job["outs"].items()
    }
    for process in running.values():
        process.start()
    while running and wait([process.sentinel for process in running.values()]):
        for model in [model for model, process in running.items() if not process.is_alive()]:
            if (code := running.pop(model).exitcode or 0) < 0:
                send(
                    "failed",
                    f"Training {model} was killed by signal {-code}; it may have run out of memory.",
                    1,
                )
            if code:
                return  # which ends the others, since they are daemons


def _compile_in_turns(lock: RLock) -> None:
    """Lets one forked process at a time compile a Numba kernel, so that the others find it in the cache."""
    from numba.core import event

    class Turns(event.Listener):
        def on_start(self, _: event.Event) -> None:
            lock.acquire()

        def on_end(self, _: event.Event) -> None:
            lock.release()

    event.register("numba:compiler_lock", Turns())


def _exit_with_parent() -> None:
    """Exits when stdin closes, which happens when the run's process ends, even by `kill -9`."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    _launch()
