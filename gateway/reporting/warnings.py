"""Logs what the budget could not put right, without a line for every request."""

from collections.abc import Mapping

from gateway.reporting.log import log

QUIET_SECONDS = 60


class BudgetWarnings:
    def __init__(self) -> None:
        self._logged_at: dict[tuple[str, str], float] = {}

    def tell(self, model: str, warnings: Mapping[str, str], now: float) -> None:
        for kind, problem in warnings.items():
            last = self._logged_at.get((model, kind))
            if last is None or now - last >= QUIET_SECONDS:
                self._logged_at[model, kind] = now
                log("budget_warning", level="warning", model=model, problem=problem)
