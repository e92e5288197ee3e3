"""This module decodes vLLM's batches of KV events and hands each event to the router."""

from typing import Any

import msgspec

from router import cache_scope, kv_events

_FULL_ATTENTION_KINDS = (None, "full_attention", "mla_attention", "sink_full_attention")
_TIERS = {None: kv_events.Tier.GPU} | {tier.value: tier for tier in kv_events.Tier}


class _Event(msgspec.Struct, gc=False):
    type: str
    block_hashes: list[int | bytes] = []
    parent_block_hash: int | bytes | None = None
    token_ids: list[int] = []
    medium: str | None = None
    lora_name: str | None = None
    extra_keys: list[list[Any] | None] | None = None
    group_idx: int | None = None
    kv_cache_spec_kind: str | None = None

    def scope(self) -> str:
        """Returns the cache scope. The first block's extra keys are LoRA, media, then salt."""
        keys = (self.extra_keys[0] if self.extra_keys else None) or []
        texts = [key for key in keys[bool(self.lora_name) :] if isinstance(key, str)]
        return cache_scope(self.lora_name or "", texts[-1] if texts else "")


class _Batch(msgspec.Struct, array_like=True, gc=False):
    timestamp: float
    events: list[_Event]


_DECODER = msgspec.msgpack.Decoder(_Batch)


class Batches:
    """This decoder turns one engine's msgpack batches into the router's events."""

    def __init__(self, handle: kv_events.KvEventHandler) -> None:
        self._handle = handle
        self._group: int | None = None

    def apply(self, payload: bytes) -> None:
        """Raises ValueError or OverflowError if the payload is not a batch of events."""
        for event in _DECODER.decode(payload).events:
            if event.type == "AllBlocksCleared":
                self._handle(kv_events.AllBlocksCleared())
            elif event.medium in _TIERS and self._is_followed(event):
                self._apply(event, _TIERS[event.medium])

    def _is_followed(self, event: _Event) -> bool:
        """Follows only one KV cache group of a hybrid model: the first with full attention."""
        if self._group is None and event.token_ids:
            if event.kv_cache_spec_kind not in _FULL_ATTENTION_KINDS:
                return False
            self._group = event.group_idx or 0
        return event.group_idx in (None, self._group)

    def _apply(self, event: _Event, tier: kv_events.Tier) -> None:
        hashes = event.block_hashes
        if event.type == "BlockRemoved":
            self._handle(kv_events.BlockRemoved(hashes, tier))
        elif event.type == "BlockStored":
            parent, ids = event.parent_block_hash, event.token_ids
            self._handle(kv_events.BlockStored(hashes, parent, ids, event.scope(), tier))
