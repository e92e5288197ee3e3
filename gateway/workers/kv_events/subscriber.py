"""This module receives KV events over ZeroMQ."""

import asyncio
import time

import zmq
import zmq.asyncio

from gateway.base.log import log
from gateway.config.kv_events import Source
from gateway.workers.kv_events.batches import Batches
from router import kv_events

_END_OF_REPLAY = 2**64 - 1
_REPLAY_MILLISECONDS = 2000
_MAX_MESSAGE_BYTES = 64 * 2**20


class Subscriber:
    """A subscriber applies one engine's events in order, and asks for a replay after a gap."""

    def __init__(self, source: Source, handle: kv_events.KvEventHandler) -> None:
        self._source, self._handle = source, handle
        self._batches = Batches(handle)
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
            self._report_loss()
            if self._next_sequence:
                log("kv_events_lost", level="warning", endpoint=self._source.endpoint)
        self._next_sequence = sequence + 1
        try:
            self._batches.apply(payload)
        except (ValueError, OverflowError):
            self._report_loss()
            if not self._unreadable:
                log("kv_events_unreadable", level="warning", endpoint=self._source.endpoint)
            self._unreadable = True
        await asyncio.sleep(0)  # a backlog must not hold up the streams

    def _report_loss(self) -> None:
        self._handle(kv_events.EventsLost(time.monotonic()))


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
    """Returns the sequence number and the payload, which follow a topic or an envelope."""
    *_, sequence, payload = b"", *frames
    return int.from_bytes(sequence[-8:]), payload
