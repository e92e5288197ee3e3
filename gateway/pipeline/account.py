"""The account phase ends every request: it gives the request's outcome to each subscriber."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field, replace

from gateway.base.errors import ApiError
from gateway.base.log import log
from gateway.metrics.tracing import RequestTrace
from gateway.pipeline.parse import ParsedRequest
from gateway.request.charge import charge_of
from gateway.request.choice import NO_CHOICE, ModelChoice
from gateway.request.ids import read_trace_id
from gateway.request.outcome import (
    CLIENT_LEFT,
    CacheMiss,
    Phase,
    PhaseName,
    RelayResult,
    RequestOutcome,
)
from gateway.request.packing import unpack_chat
from gateway.request.prepared import PreparedRequest
from gateway.request.session import read_session
from gateway.tenants.tenant import ANONYMOUS, Tenant

Subscriber = Callable[[RequestOutcome], None]
"""`server/service.py` lists the subscribers."""
Diagnose = Callable[[RequestOutcome], CacheMiss | None]


@dataclass(slots=True)
class OutcomeBuilder:
    """The handler writes this as each phase returns, and `background.py` after the reply."""

    route: str
    request_id: str
    headers: Mapping[str, str]
    trace: RequestTrace | None = None
    started_at: float = field(default_factory=time.monotonic)
    status: int | None = None
    error_code: str | None = None
    error_details: Mapping[str, int] | None = None
    tenant: Tenant = ANONYMOUS
    first_choice: ModelChoice = NO_CHOICE
    """A request has this even if no worker has ever served that model, so it cannot be `parsed`."""
    parsed: ParsedRequest | None = None
    prepared: PreparedRequest | None = None
    phases: list[Phase] = field(default_factory=list)
    attempts: list[RelayResult] = field(default_factory=list)
    open_attempt: Callable[[], RelayResult] | None = None
    earlier_attempts: int = 0
    """This many of the attempts were on models that the request has left."""
    held: AsyncExitStack | None = None
    """A background response holds this after its reply, until its generation ends."""

    @property
    def request(self) -> ParsedRequest:
        """Return the request as it now stands. Packing frees its values unless a caller has it."""
        assert self.parsed
        return self.parsed

    @property
    def model_attempts(self) -> list[RelayResult]:
        """Return the attempts on the request's present model."""
        return self.attempts[self.earlier_attempts :]

    def change_model(self, parsed: ParsedRequest) -> None:
        parsed.advance.resize(0, time.monotonic())
        self.parsed, self.prepared, self.status = parsed, None, None
        self.earlier_attempts = len(self.attempts)

    @contextmanager
    def phase(self, name: PhaseName) -> Iterator[None]:
        started_at = time.monotonic()
        try:
            yield
        finally:
            self.phases.append(Phase(name, started_at, time.monotonic()))

    def refuse(self, error: ApiError) -> None:
        self.status, self.error_code, self.error_details = error.status, error.code, error.details

    def so_far(self) -> RequestOutcome:
        """Describe a request that is still open. Its conversation may be packed."""
        attempts = (*self.attempts, self.open_attempt()) if self.open_attempt else self.attempts
        return self._outcome(self.prepared, attempts)

    def build(self) -> RequestOutcome:
        return self._outcome(self.prepared and unpack_chat(self.prepared), self.attempts)

    def _outcome(
        self, prepared: PreparedRequest | None, attempts: Sequence[RelayResult]
    ) -> RequestOutcome:
        model = self.parsed.model if self.parsed else None
        relayed_status = self.attempts[-1].status if self.model_attempts else None
        return RequestOutcome(
            route=self.route,
            started_at=self.started_at,
            ended_at=time.monotonic(),
            status=self.status or relayed_status or CLIENT_LEFT,
            error_code=self.error_code,
            model=model.name if model else "",
            choice=self.parsed.choice if self.parsed else self.first_choice,
            tenant=self.tenant,
            prices=model.config.prices if model else None,
            prepared=prepared,
            phases=tuple(self.phases),
            attempts=tuple(attempts),
            request_id=self.request_id,
            conversation=self._conversation(),
            trace_id=self.trace.trace_id if self.trace else read_trace_id(self.headers),
            error_details=self.error_details,
        )

    def _conversation(self) -> str | None:
        """A refused request belongs to a conversation only if its client named one."""
        if self.prepared:
            return self.prepared.conversation_id
        session = read_session(self.headers, self.parsed.body.fields if self.parsed else {})
        return session.id if session else None


def account(builder: OutcomeBuilder, diagnose: Diagnose, subscribers: Sequence[Subscriber]) -> None:
    outcome = builder.build()
    if builder.parsed:
        charge = charge_of(outcome)
        builder.parsed.advance.settle(charge.tokens if charge else 0, outcome.ended_at)
    try:
        if miss := diagnose(outcome):
            outcome = replace(outcome, miss=miss)
    except Exception as error:  # noqa: BLE001 (the request must be accounted for all the same)
        log("internal_error", level="error", error=error)
    for subscriber in (*subscribers, builder.trace.end) if builder.trace else subscribers:
        try:
            subscriber(outcome)
        except Exception as error:  # noqa: BLE001 (one subscriber's fault must not stop the rest)
            log("internal_error", level="error", error=error)
