"""Everything besides its body that decides how a request is prepared."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from budget import ContextOverflowError, Fitted
from budget.serving import Fitter, Mode, SummaryStore, TokenCounter
from gateway.config import RepairsConfig
from gateway.request.body import Body
from gateway.request.deep_cuts import DeepCutPicker
from gateway.request.estimate import MediaEstimate
from gateway.request.repairs import RepairedRequest
from gateway.request.session import Session
from gateway.tenants.tenant import ANONYMOUS, Tenant
from router import Prefix, cache_scope


class PromptCounter(TokenCounter, Protocol):
    """A prompt counter is a local tokenizer, or a stand-in that asks a worker."""

    @property
    def merges_inline_system(self) -> bool | None:
        """Whether vLLM moves later system messages into the first, or None if that is unknown."""

    @property
    def uses_harmony(self) -> bool:
        """Whether the model is a gpt-oss, whose prompts vLLM builds without the template."""

    @property
    def has_estimated(self) -> bool:
        """Whether `encode` has answered with placeholder ids."""

    def encode(self, text: str, add_special_tokens: bool = False) -> "array[int]": ...


class RequestSummaryStore(SummaryStore, Protocol):
    def raise_if_incomplete(self) -> None:
        """Raise a 503 if the store failed to give something that the request may need to fit."""


@dataclass(frozen=True, slots=True)
class StoredResponse:
    """A stored response is an earlier reply that one worker holds, with its conversation."""

    worker_url: str
    fields: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class RequestContext:
    """The context is gathered on the event loop, so that preparing can run in a thread."""

    counter: PromptCounter
    fitter: Fitter
    mode: Mode
    model_name: str = ""
    """The workers know the model or the LoRA adapter by this name."""
    lora_adapter: str = ""
    release: tuple[int, int] | None = None
    """All workers run this release of vLLM. It is None if they differ, or it is not known."""
    salt: str = ""
    """The salt keeps tenants apart in every cache and store, on the workers and here."""
    session: Session | None = None
    tool_groups: frozenset[str] = frozenset()
    may_block: bool = False
    """Whether preparing may wait for a worker or a store, and so needs a thread."""
    tenant: Tenant = ANONYMOUS
    repairs: RepairsConfig = field(default_factory=RepairsConfig)
    media_limits: Mapping[str, int] = field(default_factory=dict)
    """The workers take at most this many parts of each modality in a prompt."""
    summary_store: RequestSummaryStore | None = None
    previous_response: StoredResponse | None = None
    deep_cut_picker: DeepCutPicker | None = None
    media_estimate: MediaEstimate | None = None
    refused_tokens: int = 0
    """A worker has found this request too long when it was counted as this many tokens."""

    @property
    def enforces_budget(self) -> bool:
        return self.mode in (Mode.TRIM, Mode.REJECT)

    def fit(self, repaired: RepairedRequest) -> Fitted:
        try:
            return self.fitter.fit(
                repaired.request,
                self.counter,
                self.mode,
                tool_groups=self.tool_groups,
                store=self.summary_store,
                suffix="\n".join(repaired.moved_lines),
                pick_deep_turn=self.deep_cut_picker,
                refused_tokens=self.refused_tokens,
            )
        except ContextOverflowError:
            # Told of an overflow, a client would compact its history or give up.
            if self.summary_store:
                self.summary_store.raise_if_incomplete()
            raise

    def prefix(self, ids: "array[int]", opening: bytes) -> Prefix:
        """Hash the forwarded ids. Without a session, `opening` identifies the conversation."""
        scope = cache_scope(self.lora_adapter, self.salt)
        session_id = self.session.key(opening) if self.session else None
        return Prefix.of(ids, scope=scope, session_id=session_id, opening=opening)

    def overrides(self, body: Body) -> dict[str, Any]:
        return body_overrides(body, self.model_name, self.tenant)


def body_overrides(body: Body, model_name: str, tenant: Tenant) -> dict[str, Any]:
    """Return the fields that the gateway decides, which replace the client's."""
    fields: dict[str, Any] = {}
    asked = body.fields.get("model")
    # Given no model, vLLM runs the base model, which a tenant with a list may not be allowed.
    if asked != model_name and (asked is not None or tenant.models):
        fields["model"] = model_name
    if tenant.name:
        fields["cache_salt"] = tenant.salt(body.get("cache_salt", str) or "")
        if tenant.priority > 1 or "priority" in body.fields:
            fields["priority"] = 1 - tenant.priority  # vLLM serves the lowest first
    return fields
