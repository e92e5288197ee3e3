"""A worker's `GET /v1/models` says which model it serves."""

from dataclasses import dataclass

import msgspec


class _Entry(msgspec.Struct):
    id: str
    root: str | None = None
    parent: str | None = None
    max_model_len: int | None = None


class _Listing(msgspec.Struct):
    data: list[_Entry]


@dataclass(frozen=True)
class ModelCard:
    """A model card describes one base model, with all its served names and LoRA adapters."""

    name: str
    root: str
    window: int | None
    names: frozenset[str]
    adapters: frozenset[str]


def parse_card(listing: bytes) -> ModelCard:
    """Read the reply to `GET /v1/models`. Raise ValueError if it lists no model."""
    entries = msgspec.json.decode(listing, type=_Listing).data
    base = next((entry for entry in entries if not entry.parent), None)
    if base is None:
        raise ValueError("it lists no model")
    return ModelCard(
        name=base.id,
        root=base.root or base.id,
        window=base.max_model_len,
        names=frozenset(entry.id for entry in entries),
        adapters=frozenset(entry.id for entry in entries if entry.parent),
    )
