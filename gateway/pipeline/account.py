"""The account phase ends every request: it gives the request's record to each subscriber."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from gateway.base.log import log
from gateway.models.model import Model
from gateway.request.prepared import PreparedRequest
from gateway.request.record import CLIENT_LEFT, Phase, PhaseName, RelayResult, RequestRecord
from gateway.tenants.tenant import ANONYMOUS, Tenant

Subscriber = Callable[[RequestRecord], None]
"""`server/service.py` lists the subscribers."""


@dataclass(slots=True)
class RecordBuilder:
    """The handler alone writes this, as each phase returns its value."""

    route: str
    started_at: float = field(default_factory=time.monotonic)
    status: int | None = None
    error_code: str | None = None
    tenant: Tenant = ANONYMOUS
    model: Model | None = None
    prepared: PreparedRequest | None = None
    phases: list[Phase] = field(default_factory=list)
    attempts: list[RelayResult] = field(default_factory=list)

    @contextmanager
    def phase(self, name: PhaseName) -> Iterator[None]:
        started_at = time.monotonic()
        try:
            yield
        finally:
            self.phases.append(Phase(name, started_at, time.monotonic()))

    def build(self) -> RequestRecord:
        relayed_status = self.attempts[-1].status if self.attempts else None
        return RequestRecord(
            route=self.route,
            started_at=self.started_at,
            ended_at=time.monotonic(),
            status=self.status or relayed_status or CLIENT_LEFT,
            error_code=self.error_code,
            model=self.model.name if self.model else "",
            tenant=self.tenant,
            prices=self.model.config.prices if self.model else None,
            prepared=self.prepared,
            phases=tuple(self.phases),
            attempts=tuple(self.attempts),
        )


def account(record: RequestRecord, subscribers: Sequence[Subscriber]) -> None:
    for subscriber in subscribers:
        try:
            subscriber(record)
        except Exception as error:  # noqa: BLE001 (one subscriber's fault must not stop the rest)
            log("internal_error", level="error", error=error)
