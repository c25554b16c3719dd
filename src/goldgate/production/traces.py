"""The stored sample of production traffic: `goldgate.traces` in Python, and `goldgate traces` on the command line."""

from goldgate.production.review.promotion import answer, dismiss, promote, reopen, waiting
from goldgate.production.review.ranking import coverage, rank
from goldgate.production.scoring.online import ascore, score
from goldgate.production.storage.lookup import get_trace, list_traces

__all__ = [
    "answer",
    "ascore",
    "coverage",
    "dismiss",
    "get_trace",
    "list_traces",
    "promote",
    "rank",
    "reopen",
    "score",
    "waiting",
]
