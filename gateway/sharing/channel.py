"""The channel carries a replica's batches through Valkey's publish and subscribe."""

import asyncio
import time
from contextlib import suppress
from typing import Any, Protocol

from valkey import ValkeyError
from valkey.asyncio import Valkey
from valkey.asyncio.client import PubSub

from gateway.base.log import log
from gateway.config.valkey import ValkeyServer

BATCH_SECONDS = 0.05
"""A busy replica sends one batch in this time. A quiet one sends each change at once."""
_BURST_BATCHES = 20
_HEARTBEAT_SECONDS = 0.4
"""A batch goes out at least this often. Its echo keeps the subscription from timing out."""
_LATE_SECONDS = 0.1
_RETRY_SECONDS = 0.5


class Endpoint(Protocol):
    """The endpoint makes and reads the bytes. Only `connected` may wait."""

    async def connected(self) -> None: ...
    def next_batch(self) -> bytes: ...
    def batch_is_late(self) -> None: ...
    def batch_was_sent(self) -> None: ...
    def receive_batch(self, data: bytes) -> None: ...
    def receive_answer(self, data: bytes) -> None: ...
    def disconnected(self, problem: str) -> None: ...


class Channel:
    def __init__(self, server: ValkeyServer, replica: str, endpoint: Endpoint) -> None:
        self.client: Valkey = Valkey.from_url(**server.client_options())
        # A server's channels are common to all its databases.
        database = self.client.connection_pool.connection_kwargs.get("db", 0)
        self._name = f"warmgate:replicas:{database}".encode()
        self._replica, self._endpoint = replica, endpoint
        self._has_news = asyncio.Event()
        self._answers: list[tuple[str, bytes]] = []

    def wake(self) -> None:
        """Send a batch as soon as the pace allows."""
        self._has_news.set()

    def answer(self, replica: str, data: bytes) -> None:
        self._answers.append((replica, data))
        self.wake()

    async def run(self) -> None:
        while _goes_on():
            try:
                await self._connect()
            except Exception as error:  # noqa: BLE001 (sharing must resume after any fault)
                if not isinstance(error, ValkeyError | OSError):
                    log("internal_error", level="error", error=error)
                # A server's own message can quote the command.
                self._endpoint.disconnected(type(error).__name__)
                self._answers.clear()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _connect(self) -> None:
        try:
            async with self.client.pubsub() as subscription:
                await subscription.subscribe(self._inbox(self._replica), self._name)
                await subscription.parse_response()
                await self._endpoint.connected()
                if not _goes_on():
                    return
                tasks = [
                    asyncio.create_task(c) for c in (self._receive(subscription), self._send())
                ]
                try:
                    await asyncio.gather(*tasks)
                finally:
                    for task in tasks:
                        task.cancel()
                    await asyncio.gather(*tasks, return_exceptions=True)
        finally:
            with suppress(ValkeyError, OSError):
                await self.client.connection_pool.disconnect()

    async def _receive(self, subscription: PubSub) -> None:
        while _goes_on():
            reply: Any = await subscription.parse_response()
            kind, name, data = reply
            if kind != b"message":
                continue
            if name == self._name:
                self._endpoint.receive_batch(data)
            else:
                self._endpoint.receive_answer(data)
            await asyncio.sleep(0)  # a backlog must not hold up requests

    async def _send(self) -> None:
        loop, endpoint, paced_until = asyncio.get_running_loop(), self._endpoint, 0.0
        while _goes_on():
            self._has_news.clear()
            late = loop.call_later(_LATE_SECONDS, endpoint.batch_is_late)
            try:
                await self.client.publish(self._name, endpoint.next_batch())
            finally:
                late.cancel()
            endpoint.batch_was_sent()
            while self._answers:
                replica, data = self._answers.pop()
                await self.client.publish(self._inbox(replica), data)
            now = time.monotonic()
            paced_until = max(paced_until, now - _BURST_BATCHES * BATCH_SECONDS) + BATCH_SECONDS
            if paced_until > now:
                await asyncio.sleep(paced_until - now)
            heartbeat = loop.call_later(_HEARTBEAT_SECONDS, self.wake)
            await self._has_news.wait()
            heartbeat.cancel()

    def _inbox(self, replica: str) -> bytes:
        return b"%b:%b" % (self._name, replica.encode())


def _goes_on() -> bool:
    """Tell whether the task is not cancelled. The client's timeouts can swallow a cancellation."""
    task = asyncio.current_task()
    return task is not None and not task.cancelling()
