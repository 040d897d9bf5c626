"""The metrics of recommendations. `seqrank status` reads them, so this imports nothing heavy."""

from seqrank.core.documents import Record

TOP = 20


class TopMetrics(Record):
    """How well lists of `TOP` items find the item that the user chose next."""

    hit_rate: float
    ndcg: float
    coverage: float  # the share of the items with an event that are in some list
    recall: float | None = None  # the hit rate of all the candidates, before they are ordered
