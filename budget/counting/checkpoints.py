"""Checkpoints let a caller stop work that has turned out to be slow, or is no longer wanted.

A request's size does not say how long it takes: some templates are quadratic in its messages.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

on_checkpoint: ContextVar[Callable[[float], None]] = ContextVar(
    "on_checkpoint", default=lambda _: None
)
"""This is called at each checkpoint, and may raise `Interrupted`."""


class Interrupted(BaseException):
    """As with a cancellation, no `except Exception` takes this for a fault of the request."""


def checkpoint(seconds_ahead: float = 0) -> None:
    """`seconds_ahead` is about how long the work that follows is known to take."""
    on_checkpoint.get()(seconds_ahead)


@contextmanager
def uninterrupted() -> Iterator[None]:
    token = on_checkpoint.set(lambda _: None)
    try:
        yield
    finally:
        on_checkpoint.reset(token)
