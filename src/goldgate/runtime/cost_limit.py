"""The cost limit of a run, and the meters that charge calls to it."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec import Struct

from goldgate.core.errors import RunStoppedError, TargetError


class HasCost(Protocol):
    @property
    def cost(self) -> float | None: ...


class CostForecast(Struct, frozen=True, gc=False):
    """The cost of a call before it is made, in US dollars."""

    expected: float
    maximum: float


class CostLimit:
    """Admits concurrent calls only while their maximum cost fits under `max_cost`, and then one at a time."""

    def __init__(self, max_cost: float | None = None) -> None:
        self.max_cost = max_cost
        self.spent = 0.0
        self.max_earlier_call_cost = 0.0
        """The highest cost of a call made before the run was resumed."""
        self._meters: dict[object, CostMeter] = {}
        self._reservations: list[float] = []
        self._admission_lock = asyncio.Lock()
        self._settled = asyncio.Event()

    def get_meter(self, payee: object) -> CostMeter:
        """Return the meter for `payee`, a hashable key that identifies a model, application or script."""
        if payee not in self._meters:
            self._meters[payee] = CostMeter(self, payee)
        return self._meters[payee]

    def get_max_call_cost(self, payee: object) -> float:
        """Return the expected cost of the first call to `payee`."""
        return self.max_earlier_call_cost

    def record_cost(self, payee: object, dollars: float, replaced_cost: float = 0.0) -> None:
        """Persist a cost, in a subclass whose limit outlives a run.

        It is called with the expected cost before a call. After it, the actual cost replaces `replaced_cost`.
        """

    async def reserve_cost(self, get_forecast: Callable[[], CostForecast]) -> float:
        """Wait until a call fits, and return the amount reserved for it. Raises `RunStoppedError` if it cannot fit."""
        assert self.max_cost is not None
        async with self._admission_lock:
            while self._reservations and self.spent + sum(self._reservations) + get_forecast().maximum > self.max_cost:
                self._settled.clear()
                await self._settled.wait()
            forecast = get_forecast()
            if self.spent + forecast.expected > self.max_cost * (1 + 1e-9):
                raise RunStoppedError(
                    f"${self.spent:.4g} of the ${self.max_cost:g} cost limit is spent, "
                    "and the next call would exceed it.",
                    "budget",
                    hint="Raise --max-cost.",
                )
            self._reservations.append(forecast.maximum)
            return forecast.maximum

    def settle_reservation(self, reserved: float, cost: float) -> None:
        """Release the amount `reserved`, and add the actual `cost` to `spent`."""
        self._reservations.remove(reserved)
        self.spent += cost
        self._settled.set()


class CostMeter:
    """Charges the calls to one model, application or script to a cost limit, and forecasts each from earlier ones."""

    def __init__(self, cost_limit: CostLimit, payee: object = None) -> None:
        self._cost_limit = cost_limit
        self._payee = payee
        self._max_extra_cost: float | None = None  # The most that a call has cost beyond its input cost.

    async def charge[P: HasCost](
        self, call: Callable[[], Awaitable[P]], input_cost: float = 0.0, max_output_cost: float = 0.0
    ) -> P:
        """Await `call` within the limit. Its forecast starts from `input_cost` and `max_output_cost`."""

        def get_forecast() -> CostForecast:
            if self._max_extra_cost is None:
                return CostForecast(max(input_cost, self._cost_limit.get_max_call_cost(self._payee)), math.inf)
            return CostForecast(
                input_cost + self._max_extra_cost, 2 * input_cost + max(max_output_cost, 2 * self._max_extra_cost)
            )

        reserved = await self._cost_limit.reserve_cost(get_forecast)
        output: HasCost | None = None
        expected_cost = get_forecast().expected
        is_cancelled = False
        try:
            self._cost_limit.record_cost(self._payee, expected_cost)
            output = result = await call()
            return result
        except TargetError as error:
            output = error.output
            raise
        except asyncio.CancelledError:
            is_cancelled = True  # The vendor may still bill the call.
            raise
        finally:
            cost = 0.0
            if output is not None:
                # An output that reports no usage is charged at the maximum output length.
                cost = input_cost + max_output_cost if output.cost is None else output.cost
                self._max_extra_cost = max(self._max_extra_cost or 0.0, cost - input_cost)
            self._cost_limit.settle_reservation(reserved, cost)
            if not is_cancelled:
                self._cost_limit.record_cost(self._payee, cost, expected_cost)
