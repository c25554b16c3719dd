"""Goldgate: an evaluation harness for LLM applications.

Names are imported on first use, so that the command line loads only what a command needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from goldgate.core import VERSION as __version__  # noqa: N811

if TYPE_CHECKING:
    from goldgate.calibration.calibrate import calibrate, draw_for_rating
    from goldgate.calibration.pairwise import pairwise
    from goldgate.calibration.statistics import Calibration
    from goldgate.core.errors import GoldgateError, StoreError, SuiteError
    from goldgate.core.records import Case, Check, Output, Overrides, Result, Score, Selection, Usage
    from goldgate.evaluation.evaluate import arescore, arun, rescore, run, validate
    from goldgate.evaluation.run import Run, load, runs
    from goldgate.evaluation.synthesis import synthesize
    from goldgate.evaluation.watcher import Watcher
    from goldgate.goldens import operations as golden_sets
    from goldgate.production import traces
    from goldgate.production.drift.check import drift
    from goldgate.production.ingestion import ingest
    from goldgate.production.sdk import flush_traces, trace
    from goldgate.regression.compare import compare
    from goldgate.regression.comparison import Comparison
    from goldgate.regression.gate import agate, gate, record_baseline
    from goldgate.regression.verdict_files import write_verdict
    from goldgate.results.summary import StatusCounts, Summary
    from goldgate.scorers.registry import ScorerInput, ScorerResult, scorer
    from goldgate.suites.sources import Suite

__all__ = [
    "Calibration",
    "Case",
    "Check",
    "Comparison",
    "GoldgateError",
    "Output",
    "Overrides",
    "Result",
    "Run",
    "Score",
    "ScorerInput",
    "ScorerResult",
    "Selection",
    "StatusCounts",
    "StoreError",
    "Suite",
    "SuiteError",
    "Summary",
    "Usage",
    "Watcher",
    "__version__",
    "agate",
    "arescore",
    "arun",
    "calibrate",
    "compare",
    "draw_for_rating",
    "drift",
    "flush_traces",
    "gate",
    "golden_sets",
    "ingest",
    "load",
    "pairwise",
    "record_baseline",
    "rescore",
    "run",
    "runs",
    "scorer",
    "synthesize",
    "trace",
    "traces",
    "validate",
    "write_verdict",
]

_MODULES = {"golden_sets": "goldens.operations", "traces": "production.traces"}
_HOMES = {
    "calibration.statistics": "Calibration",
    "regression.comparison": "Comparison",
    "results.summary": "StatusCounts Summary",
    "calibration.calibrate": "calibrate draw_for_rating",
    "regression.compare": "compare",
    "evaluation.evaluate": "arescore arun rescore run validate",
    "regression.gate": "agate gate record_baseline",
    "calibration.pairwise": "pairwise",
    "evaluation.run": "Run load runs",
    "suites.sources": "Suite",
    "evaluation.synthesis": "synthesize",
    "production.sdk": "flush_traces trace",
    "production.drift.check": "drift",
    "production.ingestion": "ingest",
    "evaluation.watcher": "Watcher",
    "core.errors": "GoldgateError StoreError SuiteError",
    "core.records": "Case Check Output Overrides Result Score Selection Usage",
    "scorers.registry": "ScorerInput ScorerResult scorer",
    "regression.verdict_files": "write_verdict",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"goldgate.{_MODULES[name]}")
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"goldgate.{home}"), name)
        raise AttributeError(f"module 'goldgate' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
