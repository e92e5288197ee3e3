"""The terms on which a request is served, settled from its sender, its headers and the config."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from budget import ContextOverflowError, Fitted
from budget.serving import ChatRequest, Fitter, Mode
from gateway.base.errors import ApiError, invalid
from gateway.config import Config
from gateway.config.repairs import RepairsConfig
from gateway.models.counting import AnyCounter, WorkerCounter
from gateway.models.model import Model
from gateway.request.body import Body
from gateway.request.repairs import without_moving_lines
from gateway.summaries.guard import REST_SECONDS
from gateway.summaries.shelves import RequestShelf
from gateway.tenants.tenant import Tenant
from router import Prefix, cache_scope

MODE_HEADER = "x-warmgate-mode"
GROUPS_HEADER = "x-warmgate-tool-groups"


@dataclass(frozen=True, slots=True)
class Terms:
    """All that preparing a request needs, gathered so that it can leave the event loop."""

    tokenizer: AnyCounter
    fitter: Fitter
    mode: Mode
    name: str = ""
    """What the workers call the model or the adapter."""
    adapter: str = ""
    salt: str = ""
    """Keeps tenants apart in every cache and store, on the workers and here."""
    session: bytes | None = None
    tool_groups: frozenset[str] = frozenset()
    blocking: bool = False
    """Whether fitting may wait for a worker or a store, and so needs a thread."""
    tenant: Tenant = field(default_factory=Tenant)
    repairs: RepairsConfig = field(default_factory=RepairsConfig)
    shelf: RequestShelf | None = None

    @property
    def enforced(self) -> bool:
        return self.mode in (Mode.TRIM, Mode.REJECT)

    def fit(self, request: ChatRequest) -> Fitted:
        repaired, moving_lines = without_moving_lines(request, self.repairs)
        try:
            return self.fitter.fit(
                repaired,
                self.tokenizer,
                self.mode,
                tool_groups=self.tool_groups,
                store=self.shelf,
                suffix="\n".join(moving_lines),
            )
        except ContextOverflowError:
            # Told of an overflow, a client would compact its history or give up.
            if self.shelf and self.shelf.lacks_list:
                problem = "This conversation needs the summary store, which is down."
                raise ApiError(
                    503, "store_down", problem, retry_after_seconds=REST_SECONDS
                ) from None
            raise

    def head_messages(self, request: ChatRequest) -> list[dict[str, Any]]:
        """The messages without the lines that change at every request."""
        messages: list[dict[str, Any]] = without_moving_lines(request, self.repairs)[0]["messages"]
        return messages

    def prefix(self, ids: "array[int]", head: bytes) -> Prefix:
        scope = cache_scope(self.adapter, self.salt)
        return Prefix.of(ids, scope=scope, session_id=self.session, opening=head)

    def stamp(self, body: Body) -> dict[str, Any]:
        return stamp(body, self.name, self.tenant)


def stamp(body: Body, name: str, tenant: Tenant) -> dict[str, Any]:
    """The fields that the gateway decides, to be laid over the client's."""
    fields: dict[str, Any] = {}
    if body.fields.get("model", name) not in (name, None):
        fields["model"] = name
    if tenant.name:
        fields["cache_salt"] = tenant.salt(body.get("cache_salt", str) or "")
        if tenant.priority > 1 or "priority" in body.fields:
            fields["priority"] = 1 - tenant.priority  # vLLM serves the lowest first
    return fields


def terms_for(
    headers: Mapping[str, str], body: Body, tenant: Tenant, name: str, model: Model, config: Config
) -> Terms:
    salt = tenant.salt(body.get("cache_salt", str) or "")
    tokenizer, fitter = model.counter_and_fitter(tenant.name, salt)
    budget = model.budgets.get(tenant.name, model.config.context_budget)
    session = headers.get("x-session-id")
    return Terms(
        tokenizer=tokenizer,
        fitter=fitter,
        mode=_mode(headers, budget.mode, config.allow_mode_header),
        name=name,
        adapter=name if model.is_adapter(name) else "",
        salt=salt,
        session=session.encode(errors="replace") if session else None,
        tool_groups=frozenset(headers.get(GROUPS_HEADER, "").replace(",", " ").split()),
        blocking=fitter.may_block or isinstance(tokenizer, WorkerCounter),
        tenant=tenant,
        repairs=model.config.repairs,
    )


def _mode(headers: Mapping[str, str], default: Mode, may_choose: bool) -> Mode:
    try:
        mode = Mode(headers.get(MODE_HEADER, default).lower())
    except ValueError:
        raise invalid(f"{MODE_HEADER} must be one of {', '.join(Mode)}.", MODE_HEADER) from None
    if mode is not default and not may_choose:
        raise invalid(f"This gateway does not allow {MODE_HEADER}.", MODE_HEADER)
    return mode
