"""The `seqrank` command.

Arguments and params.yaml go in. Results come out on stdout, and progress and errors on stderr.
Read main.py first: it lists the commands and maps errors to exit codes.
"""
