"""This package counts a model's tokens: locally where that is exact, or else on its workers."""

from gateway.models.counting.counting import AnyCounter, Counting
from gateway.models.counting.parity import Parity, check_parity
from gateway.models.counting.worker_counter import WorkerCounter

__all__ = ["AnyCounter", "Counting", "Parity", "WorkerCounter", "check_parity"]
