"""Sharing publishes this replica's changes and applies the others'. No request waits for it."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from valkey import ValkeyError

from gateway.base.log import log
from gateway.base.shared_map import SharedMap
from gateway.base.tasks import Tasks
from gateway.config.valkey import TIMEOUT_SECONDS, ValkeyServer
from gateway.dashboard.live import Dashboard
from gateway.models.model import Model
from gateway.models.registry import Registry
from gateway.sharing import messages
from gateway.sharing.channel import Channel
from gateway.sharing.messages import VERSION, Answer, Batch, Message
from gateway.sharing.peers import Peers
from gateway.sharing.questions import Questions
from gateway.sharing.rates import SharedRates
from gateway.sharing.stored_cordons import merge_cordons
from gateway.tenants.auth import Authenticator
from gateway.workers.worker import Role
from router import Change

_ENCODE = msgspec.msgpack.Encoder().encode
_BATCH, _ANSWER = msgspec.msgpack.Decoder(Batch), msgspec.msgpack.Decoder(Answer)
_MESSAGES = msgspec.msgpack.Decoder(list[Message])
_Answerer = Callable[[str, list[str]], object]


class Sharing:
    """Changes that cannot be sent are dropped. A replica that notices a gap, or a new peer, sends
    what must be equal everywhere: bucket levels, slots and cordons."""

    def __init__(
        self,
        server: ValkeyServer,
        tenants: Authenticator,
        registry: Registry,
        dashboard: Dashboard,
        maps: Mapping[str, SharedMap[Any]],
    ) -> None:
        self.problem: str | None = "not connected yet"
        self._id = secrets.token_hex(8)
        self._registry, self._dashboard, self._maps = registry, dashboard, maps
        self._channel = Channel(server, self._id, self)
        self._peers, self._questions = Peers(), Questions(self._send)
        self._rates = SharedRates(tenants, self._channel.wake)
        self._outbox: list[Message] = []
        self._number = 0
        self._owes_state = False
        self._was_tried = asyncio.Event()
        registry.on_new_model = self._share_model
        dashboard.publish = lambda model, prompt: self._send(messages.Diagnosed(model, prompt))
        for name, shared in maps.items():
            shared.publish = partial(self._send_entry, name)

    @property
    def peer_names(self) -> dict[str, str]:
        return {replica: peer.name for replica, peer in self._peers.items()}

    async def start(self, name: str, answer: _Answerer, tasks: Tasks) -> None:
        """Connect, and wait for the stored cordons unless the store is away."""
        self._name, self._answer = name, answer
        tasks.start(self._channel.run())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._was_tried.wait(), 2 * TIMEOUT_SECONDS)

    async def ask(self, topic: str, arguments: list[str]) -> dict[str, bytes]:
        return await self._questions.ask(self._peers.followed, topic, arguments)

    async def share_cordons(self) -> bool:
        """Tell whether the store has them now. If not, it gets them once it is back."""
        self._send(messages.Cordons(self._registry.cordons.table))
        try:
            await merge_cordons(self._channel.client, self._registry)
        except (ValkeyError, OSError):
            return False
        return True

    async def connected(self) -> None:
        await merge_cordons(self._channel.client, self._registry)
        log("shared_state_up")
        self._interrupt()
        self.problem, self._owes_state = None, True
        self._was_tried.set()

    def disconnected(self, problem: str) -> None:
        if problem != self.problem:
            log("shared_state_down", level="warning", problem=problem)
        self.problem = problem
        self._interrupt()
        self._was_tried.set()

    def next_batch(self) -> bytes:
        outbox, self._outbox = self._outbox, []
        if spent := self._rates.collect():
            outbox.append(messages.Spent(spent))
        admissions = {name: model.pool.admission for name, model in self._registry.models.items()}
        if slots := {name: a.report() for name, a in admissions.items() if a.is_in_use}:
            outbox.append(messages.Slots(slots))
        if self._owes_state:
            self._owes_state = False
            outbox.append(messages.BucketLevels(self._rates.levels()))
            outbox.append(messages.Cordons(self._registry.cordons.table))
        self._number += 1
        content = msgspec.Raw(_ENCODE(outbox))
        return _ENCODE(Batch(VERSION, self._id, self._name, self._number, content))

    def batch_is_late(self) -> None:
        self._rates.doubt(len(self._peers) + 1)

    def batch_was_sent(self) -> None:
        self._rates.confirm()

    def receive_batch(self, data: bytes) -> None:
        try:
            batch, now = _BATCH.decode(data), time.monotonic()
            if batch.sender == self._id:
                self._remove_silent_peers(now)
            else:
                self._receive(batch, now)
        except msgspec.DecodeError:
            log("shared_state_unreadable", level="warning")
        except Exception as error:  # noqa: BLE001 (one bad batch must not end the sharing)
            log("internal_error", level="error", error=error)
            self._interrupt()

    def receive_answer(self, data: bytes) -> None:
        with suppress(msgspec.DecodeError):
            self._questions.receive(_ANSWER.decode(data))

    def _receive(self, batch: Batch, now: float) -> None:
        if batch.sender not in self._peers:
            log("replica_joined", replica=batch.name)
        if not self._peers.hear(batch, now):
            self._forget(batch.sender, now)
            self._owes_state = True
            self._channel.wake()
        slots = {}
        for message in self._read(batch, now):
            if isinstance(message, messages.Slots):
                slots = message.by_model
            else:
                self._apply(batch.sender, message, now)
        for name, model in self._registry.models.items():
            model.pool.admission.follow(batch.sender, slots.get(name))

    def _read(self, batch: Batch, now: float) -> list[Message]:
        """Return a batch's messages. A peer is followed only for as long as all can be read."""
        if (peer := self._peers[batch.sender]).is_readable:
            with suppress(msgspec.DecodeError):
                return _MESSAGES.decode(batch.messages)
            log("shared_state_unreadable", level="warning", replica=batch.name)
            peer.is_readable = False
            self._forget(batch.sender, now)
        return []

    def _apply(self, sender: str, message: Message, now: float) -> None:
        match message:
            case messages.Routed():
                if model := self._registry.models.get(message.model):
                    model.pools[Role(message.role)].router.apply(sender, message.change, now)
            case messages.Diagnosed():
                self._dashboard.learn(message.model, message.prompt, now)
            case messages.MapEntry() if message.map in self._maps:  # a later release may add one
                self._maps[message.map].apply(message.key, message.value)
            case messages.Spent():
                self._rates.apply(message.tokens_by_tenant)
            case messages.BucketLevels():
                self._rates.merge_levels(message.used_tokens_by_tenant)
            case messages.Cordons():
                self._registry.merge_cordons(message.table)
            case messages.Question():
                value = msgspec.Raw(_ENCODE(self._answer(message.topic, message.arguments)))
                self._channel.answer(sender, _ENCODE(Answer(self._id, message.number, value)))

    def _send(self, message: Message) -> None:
        if not self.problem:
            self._outbox.append(message)
            self._channel.wake()

    def _send_entry(self, name: str, key: int, value: int | str | None) -> None:
        self._send(messages.MapEntry(name, key, value))

    def _send_change(self, model: str, role: Role, change: Change) -> None:
        self._send(messages.Routed(model, role, change))

    def _share_model(self, model: Model) -> None:
        for role, pool in model.pools.items():
            pool.router.publish = partial(self._send_change, model.name, role)
        model.pool.admission.on_change = self._channel.wake
        model.pool.admission.unseen_factor = self._peers.unseen_factor

    def _remove_silent_peers(self, now: float) -> None:
        for replica, peer in self._peers.remove_silent(now).items():
            log("replica_left", replica=peer.name)
            self._forget(replica, now)

    def _interrupt(self) -> None:
        now = time.monotonic()
        self._outbox.clear()
        self._number += 1
        self._rates.interrupt(len(self._peers) + 1)
        self._peers.interrupt(now)
        for replica in self._peers:
            self._forget(replica, now)

    def _forget(self, replica: str, now: float) -> None:
        """Drop a peer's open requests, whose ends may never be heard of."""
        self._rates.unseen_factor = factor = self._peers.unseen_factor
        for model in self._registry.models.values():
            for pool in model.pools.values():
                pool.router.forget(replica, now)
            model.pool.admission.unseen_factor = factor
            model.pool.admission.follow(replica, None)
