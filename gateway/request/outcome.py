"""What happened to one request, as metrics, billing and diagnostics receive it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from budget import Pool, PoolUse
from gateway.config import Prices
from gateway.request.choice import NO_CHOICE, ModelChoice
from gateway.request.prepared import Chat, Count, PreparedRequest
from gateway.tenants.tenant import ANONYMOUS, Tenant
from router import BLOCK_TOKENS, Usage

CLIENT_LEFT = 499

PhaseName = Literal["parse", "queue", "prepare", "schedule", "relay"]


@dataclass(frozen=True, slots=True)
class Phase:
    """All times in this module are in seconds, on the monotonic clock."""

    name: PhaseName
    started_at: float
    ended_at: float


@dataclass(frozen=True, slots=True)
class HttpReply:
    status: int
    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True, slots=True)
class Failure:
    """A failure is a worker's fault, as opposed to a refusal of the request itself."""

    cause: str
    status: int = 502
    sent: bool = True
    """Whether the request may have reached the worker."""
    mid_reply: bool = False
    """Whether the client has had part of the reply, so that no other worker can take over."""
    declined: bool = False
    """Whether the worker did not run the request, as when it is asleep or its queue is full."""


@dataclass(frozen=True, slots=True)
class RelayResult:
    """A relay result is what came of one attempt on one worker."""

    worker: str = ""
    predicted_cached_tokens: int = 0
    best_cached_tokens: int = 0
    """No worker was believed to hold more than this."""
    status: int | None = None
    """There is no status if the attempt failed or the client left."""
    first_token_at: float | None = None
    usage: Usage | None = None
    estimated_output_tokens: int = 0
    """Only a generation whose final usage never came has an estimate."""
    hit_limit: bool = False
    """Whether the reply was cut off, at its output limit or at the end of the window."""
    response_id: str | None = None
    reply_id: str | None = None
    """The `id` in the reply's body. Only the Responses API has a `response_id`."""
    reply: HttpReply | None = None
    """The worker's reply or refusal is kept, unless it was streamed."""
    failure: Failure | None = None
    reason: str = ""
    """The reason is the router's word for why it chose this worker."""
    prefill: "RelayResult | None" = None
    """This is what came of asking a prefill worker first, if one was asked."""

    @property
    def output_tokens(self) -> int:
        """Return the one count of the output, which rate limits, metrics and the log all use."""
        return max(self.usage.output_tokens if self.usage else 0, self.estimated_output_tokens)

    @property
    def is_split(self) -> bool:
        return self.prefill is not None and self.prefill.status == 200


@dataclass(frozen=True, slots=True)
class CacheMiss:
    """A cache miss divides a served prompt's uncached tokens among their causes."""

    tokens_by_cause: Mapping[str, int]
    changes: tuple[str, ...] = ()
    """These say where the client changed its prefix, without quoting it."""

    @property
    def main_cause(self) -> str:
        """Every turn has new text, so another cause comes first if it lost a block or more."""
        losses = [
            (tokens, cause)
            for cause, tokens in self.tokens_by_cause.items()
            if cause != "new_text" and tokens >= BLOCK_TOKENS
        ]
        return max(losses)[1] if losses else "new_text"


_NO_ATTEMPT = RelayResult()


@dataclass(frozen=True, slots=True)
class RequestOutcome:
    route: str
    started_at: float
    ended_at: float
    status: int
    error_code: str | None = None
    model: str = ""
    choice: ModelChoice = NO_CHOICE
    tenant: Tenant = ANONYMOUS
    prices: Prices | None = None
    prepared: PreparedRequest | None = None
    phases: tuple[Phase, ...] = ()
    """Phases are in order. Each attempt has a `schedule` and a `relay` phase of its own."""
    attempts: tuple[RelayResult, ...] = ()
    request_id: str = ""
    conversation: str | None = None
    trace_id: str | None = None
    error_details: Mapping[str, int] | None = None
    """An error's message can quote the request, so only its figures are kept."""
    miss: CacheMiss | None = None

    @property
    def count(self) -> Count | None:
        return self.prepared.count if self.prepared else None

    @property
    def chat(self) -> Chat | None:
        return self.prepared.chat if self.prepared else None

    @property
    def hit_limit(self) -> bool:
        return self.result.hit_limit

    @property
    def lowered_limit_tokens(self) -> int | None:
        """Return the output limit that the worker got, if it is lower than the client's."""
        return self.prepared.clamped_max_tokens if self.prepared else None

    @property
    def pools(self) -> dict[Pool, PoolUse]:
        return self.prepared.pools() if self.prepared else {}

    @property
    def result(self) -> RelayResult:
        """The last attempt is the one that the client saw. It is empty if there was none."""
        return self.attempts[-1] if self.attempts else _NO_ATTEMPT
