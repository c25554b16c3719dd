"""The daily cost limit for scoring and embedding production traffic."""

from datetime import UTC, datetime

from goldgate.core.errors import RunStoppedError
from goldgate.core.hashing import compute_hash
from goldgate.production.storage.store import TraceStore
from goldgate.runtime.cost_limit import CostLimit


def _get_utc_date() -> str:
    return datetime.now(UTC).date().isoformat()


def get_cost_today(store: TraceStore) -> float:
    return max(0.0, float(store.query("SELECT total(dollars) FROM spending WHERE day = ?", _get_utc_date())[0][0]))


class DailyBudget(CostLimit):
    """A cost limit per UTC day. A call is recorded before it is made, so the total survives a restart or a kill."""

    def __init__(self, store: TraceStore, max_cost: float) -> None:
        super().__init__(max_cost)
        self._store = store
        self.spent = min(max_cost, get_cost_today(store))  # at the limit, a free script can still run
        self._max_call_costs = dict(store.query("SELECT payee, dearest FROM spending WHERE day = ?", _get_utc_date()))

    def get_max_call_cost(self, payee: object) -> float:
        return float(self._max_call_costs.get(compute_hash(payee), 0.0))

    def record_cost(self, payee: object, dollars: float, replaced_cost: float = 0.0) -> None:
        if dollars or replaced_cost:
            with self._store.transaction() as connection:
                connection.execute(
                    "INSERT INTO spending VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE"
                    " SET dollars = dollars + excluded.dollars, dearest = max(dearest, excluded.dearest)",
                    (_get_utc_date(), compute_hash(payee), dollars - replaced_cost, dollars),
                )

    def explain(self, error: RunStoppedError) -> str:
        """Return the message for `error`, in terms of the daily limit if that caused it."""
        if error.kind != "budget":
            return str(error)
        return (
            f"${get_cost_today(self._store):.4g} of today's ${self.max_cost:g} is spent, and the next call would"
            " exceed it. Wait for the next UTC day, or raise `online.maxCostPerDay`."
        )
