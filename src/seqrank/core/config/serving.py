"""The online store and the service."""

from seqrank.core.config.section import Section


class StoreConfig(Section):
    pass


class ServingConfig(Section):
    pass
