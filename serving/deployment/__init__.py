"""Starts, smoke-tests and packages the service.

In: a workspace or a bundle. Out: a running server, a passed smoke test, or a Bento. Start with `launch.py`,
which implements `seqrank serve`.
"""
