"""Edits remove what the client or the worker wants gone, before a request is fitted.

The fitter never sees what an edit removed, so it cannot recall it. Like a cut, an edit depends on
the request alone, and goes through the conversation's earlier requests to repeat their steps.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from budget.serving import ChatRequest


@dataclass(frozen=True, slots=True)
class Edited:
    """An edited request has as many messages as before, without `removed` items of one kind."""

    name: str
    removed: int
    request: ChatRequest


Edit = Callable[[ChatRequest], Iterator[Edited]]
"""An edit yields nothing if it changes nothing. Each result builds on the one before."""


@dataclass(frozen=True, slots=True)
class AppliedEdit:
    name: str
    removed: int
    saved_tokens: int
