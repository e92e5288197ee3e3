"""The two results of the prepare phase: a request for a worker, or the gateway's own reply."""

from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from budget import Cut, Fitted, Pool, PoolUse
from budget.serving import ChatRequest
from gateway.request.body import Body
from gateway.request.deep_cuts import DeepCut
from gateway.request.edits import AppliedEdit
from gateway.request.estimate import MediaEstimate
from gateway.request.repairs import RepairedRequest
from gateway.request.session import Session
from router import Prefix

NO_PREFIX = Prefix.of(array("I"), scope="")
"""A request with this prefix is routed by load."""


@dataclass(frozen=True, slots=True)
class Count:
    """A count is the gateway's own measure of a prompt, before and after the cuts."""

    original_tokens: int
    prompt_tokens: int
    budget_tokens: int
    exact: bool = True
    mode: str = ""
    cuts: tuple[Cut, ...] = ()
    reserve_tokens: int = 0
    recalled_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Chat:
    """A conversation is a chat request at each stage, whichever API it came by."""

    original: ChatRequest
    repaired: RepairedRequest
    fitted: Fitted
    applied_edits: tuple[AppliedEdit, ...] = ()


@dataclass(frozen=True, slots=True)
class PreparedRequest:
    body: Body
    fields: Mapping[str, Any]
    """The worker gets these fields."""
    prefix: Prefix = NO_PREFIX
    count: Count | None = None
    """A route that bypasses the budget has no count."""
    chat: Chat | None = None
    pools: Callable[[], dict[Pool, PoolUse]] = dict
    """The pools are worked out at the first call, since a worker need not wait for them."""
    hide_usage: bool = False
    """Whether the gateway asked for a usage event that the client did not."""
    clamped_max_tokens: int | None = None
    required_worker: str | None = None
    min_release: tuple[int, int] = (0, 0)
    """A worker with an older vLLM would ignore the request's cache salt."""
    session: Session | None = None
    warnings: tuple[str, ...] = ()
    amend_reply: Callable[[bytes], bytes] | None = None
    """It adds the gateway's own fields to a worker's whole reply, or to whole events."""
    deep_cut: DeepCut | None = None
    """`trim_on_miss` has cut the prompt deeper than its budget."""
    follows_eviction: bool = False
    """`trim_on_miss` has chosen another cut, because no worker held the last one."""
    estimated_tokens: int = 0
    """A request with no count is charged this much until its usage is known."""
    media_estimate: MediaEstimate | None = None
    packed_bytes: int = 0
    """A packed request takes this much memory. Its large fields are `msgspec.Raw`."""

    @property
    def charged_tokens(self) -> int:
        return self.count.prompt_tokens if self.count else self.estimated_tokens

    @property
    def conversation_id(self) -> str | None:
        """Return the client's name for the conversation, or else one made from its opening."""
        if self.session:
            return self.session.id
        return f"{self.prefix.conversation_key:016x}" if self.prefix.tokens else None

    def encode(self) -> bytes:
        return self.body.encode(self.fields)

    def reply_headers(self) -> dict[str, str]:
        if self.count is None:
            return {}
        headers = {
            "x-warmgate-original-tokens": str(self.count.original_tokens),
            "x-warmgate-prompt-tokens": str(self.count.prompt_tokens),
        }
        if self.clamped_max_tokens is not None:
            headers["x-warmgate-max-tokens"] = str(self.clamped_max_tokens)
        if self.deep_cut:
            headers["x-warmgate-trimmed-on-miss"] = str(self.deep_cut.turn)
        if not self.count.exact:
            headers["x-warmgate-estimated"] = "true"
        if self.warnings:
            headers["x-warmgate-warning"] = " ".join(self.warnings)
        return headers


@dataclass(frozen=True, slots=True)
class LocalReply:
    """A local reply is an assistant's message that the gateway writes itself, in both forms."""

    whole: dict[str, Any]
    stream: bytes
