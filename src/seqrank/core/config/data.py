"""Where the data comes from, how to read it, and what it must satisfy."""

from seqrank.core.config.section import Section


class Source(Section):
    path: str | None = None
    """A file, folder, glob or S3 URL."""


class DataConfig(Section):
    events: Source = Source()
    impressions: Source = Source()
    items: Source = Source()
    users: Source = Source()


class ChecksConfig(Section):
    pass
