"""The state of one worker process, and the background tasks that keep it current.

In: the registry, the published features and the journal. Out: the loaded models and live features that the
handlers use, heartbeats, metrics and the log of served rankings. Start with `worker.py`.
"""
