"""Errors that the CLI reports as a message and an exit code, without a traceback."""


class SeqrankError(Exception):
    """Something went wrong that the message explains in full."""

    exit_code = 1


class InputError(SeqrankError):
    """The user's data, config or arguments are at fault."""

    exit_code = 2


class ConflictError(SeqrankError):
    """Another process changed shared state first."""
