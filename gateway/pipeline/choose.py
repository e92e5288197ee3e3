"""The choice of a request's model: the side of a weighted alias, and then any fallback."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from xxhash import xxh3_64_intdigest

from budget import ContextOverflowError
from gateway.base.errors import ApiError, unavailable
from gateway.base.shared_map import SharedMap
from gateway.models.registry import Registry
from gateway.models.sides import choose_side, heaviest_side, usable_sides
from gateway.protocols.outline import read_outline, suits_any_model
from gateway.protocols.protocol import ApiProtocol
from gateway.request.body import Body
from gateway.request.choice import ModelChoice, ModelReason
from gateway.request.outcome import RelayResult
from gateway.request.session import read_session
from gateway.tenants.tenant import Tenant
from gateway.workers.refusals import says_too_long
from gateway.workers.worker import BUSY_STATUSES, Worker

FindHolder = Callable[[str, Tenant, Mapping[str, str]], Awaitable[Worker | None]]
"""It finds the worker that holds a stored response."""

MAX_TOOL_LOOPS = 65_536
_REASONS_BY_ERROR_CODE = {
    "no_worker": ModelReason.NO_WORKER,
    "overloaded": ModelReason.OVERLOADED,
}


@dataclass(frozen=True)
class ModelChooser:
    registry: Registry
    find_holder: FindHolder
    tool_loops: SharedMap[str]
    """The fallback that each conversation is on. A lost entry only sends it back early."""

    async def first(
        self, protocol: ApiProtocol, headers: Mapping[str, str], body: Body, tenant: Tenant
    ) -> ModelChoice:
        """Return the first model to try, passing over those that have no live worker."""
        asked = body.get("model", str)
        name = self.registry.resolve_name(asked, tenant)
        sides = usable_sides(self.registry.config.current, name, tenant)
        if sides:
            side = heaviest_side(sides)
            choice = ModelChoice(side, side, ModelReason.WEIGHTED_ALIAS, weighted_alias=name)
        else:
            choice = ModelChoice(name, name, ModelReason.ALIAS if asked and asked != name else None)
        if not (sides or self._fallbacks(name, tenant)) or not suits_any_model(
            protocol, body.fields
        ):
            return choice
        if (response_id := protocol.previous_response_id(body)) is not None:
            return await self._follow_response(choice, response_id, headers, tenant)

        outline, session = read_outline(body.fields), read_session(headers, body.fields)
        if sides:
            side = choose_side(sides, session.key(outline.opening) if session else outline.opening)
            choice = replace(choice, name=side, intended=side)
        if not (fallbacks := self._fallbacks(choice.name, tenant, choice.weighted_alias)):
            return choice
        # An agent's helpers may share its session, and each has a tool loop of its own.
        whose = ascii((tenant.name, choice.name, session and session.id)).encode()
        key = xxh3_64_intdigest(whose + outline.opening)
        choice = replace(choice, untried=fallbacks, conversation_key=key)
        if outline.in_tool_loop and (current := self.tool_loops.get(key)) in fallbacks:
            others = tuple(other for other in (choice.name, *fallbacks) if other != current)
            choice = replace(choice, name=current, reason=ModelReason.TOOL_LOOP, untried=others)
        if self.registry.is_live(choice.name):
            return choice
        return self._next_live(choice, ModelReason.NO_WORKER) or choice

    def begin(self, choice: ModelChoice) -> None:
        """Keep the conversation's tool loop on the model that is about to get its request."""
        if key := choice.conversation_key:
            self.tool_loops.put(key, choice.name if choice.is_fallback else None)

    def after(
        self, choice: ModelChoice, attempts: Sequence[RelayResult], error: Exception | None
    ) -> ModelChoice | None:
        """Return the next model to try, or None if this one's reply or `error` stands."""
        if not choice.conversation_key:
            return None
        reason = self._why_leave(choice, attempts, error)
        if reason or (
            attempts and (attempts[-1].failure or attempts[-1].status not in (200, None))
        ):
            self.tool_loops.put(choice.conversation_key, None)
        moved = self._next_live(choice, reason) if reason else None
        if reason and not moved and _is_too_long(attempts, error):
            # Told of an overflow, a client would compact a history that its own model can take.
            raise unavailable(
                f"The model {choice.intended} cannot take the request now, "
                f"and it is too long for the fallback {choice.name}."
            )
        return moved

    def _next_live(self, choice: ModelChoice, reason: ModelReason) -> ModelChoice | None:
        for position, name in enumerate(choice.untried, 1):
            if self.registry.is_live(name):
                own_reason = ModelReason.WEIGHTED_ALIAS if choice.weighted_alias else None
                why = own_reason if name == choice.intended else reason
                return replace(choice, name=name, reason=why, untried=choice.untried[position:])
        return None

    def _why_leave(
        self, choice: ModelChoice, attempts: Sequence[RelayResult], error: Exception | None
    ) -> ModelReason | None:
        if _is_too_long(attempts, error):
            return choice.reason if choice.is_fallback else None
        if not attempts or not (failure := attempts[-1].failure):
            return _REASONS_BY_ERROR_CODE.get(error.code) if isinstance(error, ApiError) else None
        if failure.mid_reply:
            return None
        if not self.registry.is_live(choice.name):
            return ModelReason.NO_WORKER
        if failure.status in BUSY_STATUSES:
            return ModelReason.OVERLOADED
        # A request may be what kills its workers, so it moves on only when none of them is left.
        tried = {attempt.worker for attempt in attempts}
        return None if self.registry.is_live(choice.name, tried) else ModelReason.WORKER_FAILED

    def _fallbacks(self, name: str, tenant: Tenant, weighted_alias: str = "") -> tuple[str, ...]:
        config, model = self.registry.config.current, self.registry.names.get(name)
        if model and name not in config.models and not model.is_lora_adapter(name):
            name = model.name  # a worker can have several names for its model
        sides = usable_sides(config, weighted_alias, tenant)
        return tuple(m for m in config.fallbacks(name) if tenant.may_use(m) or m in sides)

    async def _follow_response(
        self, choice: ModelChoice, response_id: str, headers: Mapping[str, str], tenant: Tenant
    ) -> ModelChoice:
        """Only the worker that stored a response has its conversation, so no other model can."""
        if not (holder := await self.find_holder(response_id, tenant, headers)):
            return choice
        sides = usable_sides(self.registry.config.current, choice.weighted_alias, tenant)
        own = [choice.name, *sides]
        if name := next(filter(holder.serves, own), None):
            return replace(choice, name=name, intended=name)
        for intended in own:
            fallbacks = self._fallbacks(intended, tenant, choice.weighted_alias)
            if name := next(filter(holder.serves, fallbacks), None):
                reason = ModelReason.STORED_RESPONSE
                return replace(choice, name=name, intended=intended, reason=reason)
        return choice


def _is_too_long(attempts: Sequence[RelayResult], error: Exception | None) -> bool:
    """Whether the gateway or a worker has found the request too long for its present model."""
    if error:
        return isinstance(error, ContextOverflowError)
    reply = attempts[-1].reply if attempts else None
    return reply is not None and says_too_long(reply)
