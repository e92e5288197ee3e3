"""The messages that replicas send each other. None holds prompt text, a token id or a key."""

from typing import Annotated

from msgspec import Meta, Raw, Struct

from gateway.diagnostics.causes.shared import SharedPrompt
from gateway.models.cordons import CordonTable
from gateway.tenants.admission import SlotReport
from router import Change

VERSION = 1
"""Raise this when a message changes, or a hash in one. `Batch` itself must never change."""
_Tokens = Annotated[float, Meta(ge=-1e15, le=1e15)]


class Batch(Struct, array_like=True):
    version: int
    sender: str
    name: str
    number: int
    """A sender numbers its batches, so a gap shows that some were lost."""
    messages: Raw


class _Message(Struct, array_like=True, tag=True, gc=False):
    pass


class Routed(_Message):
    model: str
    role: str
    change: Change


class Diagnosed(_Message):
    model: str
    prompt: SharedPrompt


class MapEntry(_Message):
    map: str
    key: int
    value: int | str | None


class Spent(_Message):
    tokens_by_tenant: dict[str, _Tokens]


class BucketLevels(_Message):
    used_tokens_by_tenant: dict[str, _Tokens]


class Slots(_Message):
    by_model: dict[str, SlotReport]


class Cordons(_Message):
    table: CordonTable


class Question(_Message):
    number: int
    topic: str
    arguments: list[str]


class Answer(Struct, array_like=True):
    """An answer goes only to the replica that asked."""

    sender: str
    number: int
    value: Raw


Message = Routed | Diagnosed | MapEntry | Spent | BucketLevels | Slots | Cordons | Question
