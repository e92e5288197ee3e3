"""KV events arrive over ZeroMQ in msgpack batches, and are handed to the router in order."""

import asyncio
import time
from typing import Any

import msgspec
import zmq
import zmq.asyncio

from gateway.base.log import log
from gateway.config.kv_events import Source
from router import cache_scope, kv_events

_END_OF_REPLAY = 2**64 - 1
_REPLAY_MILLISECONDS = 2000
_MAX_MESSAGE_BYTES = 64 * 2**20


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
        """Return the cache scope. The first block's extra keys are LoRA, media, then salt."""
        keys = (self.extra_keys[0] if self.extra_keys else None) or []
        texts = [key for key in keys[bool(self.lora_name) :] if isinstance(key, str)]
        return cache_scope(self.lora_name or "", texts[-1] if texts else "")


class _Batch(msgspec.Struct, array_like=True, gc=False):
    timestamp: float
    events: list[_Event]


_DECODER = msgspec.msgpack.Decoder(_Batch)


class _BatchDecoder:
    def __init__(self, handle: kv_events.KvEventHandler) -> None:
        self._handle = handle
        self._group: int | None = None

    def apply(self, payload: bytes) -> None:
        """Raise ValueError or OverflowError if the payload is not a batch of events."""
        for event in _DECODER.decode(payload).events:
            if event.type == "AllBlocksCleared":
                self._handle(kv_events.AllBlocksCleared())
            elif event.medium in _TIERS and self._is_followed(event):
                hashes, tier = event.block_hashes, _TIERS[event.medium]
                if event.type == "BlockRemoved":
                    self._handle(kv_events.BlockRemoved(hashes, tier))
                elif event.type == "BlockStored":
                    parent, ids = event.parent_block_hash, event.token_ids
                    self._handle(kv_events.BlockStored(hashes, parent, ids, event.scope(), tier))

    def _is_followed(self, event: _Event) -> bool:
        """Follow only one KV cache group of a hybrid model: the first with full attention."""
        if self._group is None and event.token_ids:
            if event.kv_cache_spec_kind not in _FULL_ATTENTION_KINDS:
                return False
            self._group = event.group_idx or 0
        return event.group_idx in (None, self._group)


class Subscriber:
    """A subscriber applies one engine's events in order, and asks for a replay after a gap."""

    def __init__(self, source: Source, handle: kv_events.KvEventHandler) -> None:
        self._source, self._handle = source, handle
        self._batches = _BatchDecoder(handle)
        self._next_sequence = 0
        self._unreadable = False

    async def run(self) -> None:
        self._handle(kv_events.SubscriptionReset())
        try:
            with _connect(zmq.SUB, self._source.endpoint) as socket:
                socket.subscribe(b"")
                await self._replay()
                await self._listen(socket)
        except zmq.ZMQError as error:
            log("kv_events_failed", level="warning", endpoint=self._source.endpoint, why=str(error))
        finally:
            self._handle(kv_events.SubscriptionReset())

    async def _listen(self, socket: zmq.asyncio.Socket) -> None:
        latest = -1
        while True:
            sequence, payload = _parts(await socket.recv_multipart())
            if sequence <= latest:  # the engine has restarted
                self._handle(kv_events.AllBlocksCleared())
                self._next_sequence = 0
            latest = sequence
            if sequence > self._next_sequence:
                await self._replay()
            await self._apply(sequence, payload)

    async def _replay(self) -> None:
        if not self._source.replay_endpoint:
            return
        with _connect(zmq.DEALER, self._source.replay_endpoint) as socket:
            await socket.send_multipart([b"", self._next_sequence.to_bytes(8)])
            while await socket.poll(_REPLAY_MILLISECONDS):
                sequence, payload = _parts(await socket.recv_multipart())
                if sequence == _END_OF_REPLAY:
                    return
                await self._apply(sequence, payload)

    async def _apply(self, sequence: int, payload: bytes) -> None:
        if sequence < self._next_sequence:
            return
        if sequence > self._next_sequence:
            self._handle(kv_events.EventsLost(time.monotonic()))
            if self._next_sequence:
                log("kv_events_lost", level="warning", endpoint=self._source.endpoint)
        self._next_sequence = sequence + 1
        try:
            self._batches.apply(payload)
        except (ValueError, OverflowError):
            self._handle(kv_events.EventsLost(time.monotonic()))
            if not self._unreadable:
                log("kv_events_unreadable", level="warning", endpoint=self._source.endpoint)
            self._unreadable = True
        await asyncio.sleep(0)  # a backlog must not hold up the streams


def _connect(kind: int, endpoint: str) -> zmq.asyncio.Socket:
    socket = zmq.asyncio.Context.instance().socket(kind)
    socket.linger = 0
    socket.ipv6 = "[" in endpoint
    socket.maxmsgsize = _MAX_MESSAGE_BYTES
    socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 30
    try:
        socket.connect(endpoint)
    except zmq.ZMQError:
        socket.close()
        raise
    return socket


def _parts(frames: list[bytes]) -> tuple[int, bytes]:
    """Return the sequence number and the payload, which follow a topic or an envelope."""
    *_, sequence, payload = b"", *frames
    return int.from_bytes(sequence[-8:]), payload
