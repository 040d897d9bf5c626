"""Finds candidates in the whole catalogue, for a request that brings none.

A user's history goes in, and a few hundred items come out. Read sources.py first. retriever.py runs it for
live requests, and past_requests.py for those of the log, to train and judge the re-ranker.
"""

from seqrank.scoring.retrieval.retriever import Retriever

__all__ = ["Retriever"]
