"""A model's tokens are counted locally where that is exact, or else on its workers."""

from gateway.models.counting.counting import AnyCounter, Counting
from gateway.models.counting.parity import check_parity
from gateway.models.counting.worker_counter import WorkerCounter

__all__ = ["AnyCounter", "Counting", "WorkerCounter", "check_parity"]
