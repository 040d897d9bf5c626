"""Runs the `seqrank` command in the test's own process, which saves importing the libraries again."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest import mock

import pytest

from seqrank.cli import main


def seqrank(*arguments):
    command, out, err = ["seqrank", *map(str, arguments)], io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", command),
        mock.patch.object(main.terminal, "install"),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ending,
    ):
        main.main()
    return CompletedProcess(command, ending.value.code, out.getvalue(), err.getvalue())
