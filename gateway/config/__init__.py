"""The top level of the config file, and its small sections. `budget` and `router` add theirs."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    FilePath,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from budget.serving import BudgetConfig, Mode
from gateway.config.discovery import DiscoveryConfig
from gateway.config.kv_events import KvEventsConfig
from gateway.config.origins import Origin
from gateway.config.section import Key, Secret, Section, WorkerUrl, overlay
from gateway.config.summary_store import StoreConfig
from gateway.config.tls import Tls, WorkerTls
from gateway.config.valkey import ValkeyServer
from router import RoutingConfig, SplitMode

Port = Annotated[int, Field(ge=0, le=65535)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Weight = Annotated[float, Field(ge=0, le=1e9)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Timeouts(Section):
    """These settings limit how long the gateway waits for workers, clients and shutdown."""

    connect_seconds: PositiveFloat = 5
    """The longest wait for a connection to a worker."""
    first_byte_seconds: PositiveFloat | None = None
    """The longest wait for a reply to begin. An unstreamed reply begins when it is complete."""
    chunk_seconds: PositiveFloat | None = 300
    """The longest wait between two chunks of a stream."""
    stall_seconds: PositiveFloat = 60
    """A worker that has requests, and makes no progress on any for this long, is ejected."""
    client_seconds: PositiveFloat = 60
    """How long a client may take to send each MiB of its body, or leave its reply unread."""
    drain_seconds: NonNegativeFloat = 120
    """How long open requests may go on after SIGTERM."""


class Limits(Section):
    """These settings limit the size and the number of requests."""

    max_body_bytes: PositiveInt = 64 * 2**20
    """The largest request body, after decompression."""
    max_open_body_bytes: PositiveInt = 256 * 2**20
    """The total size of all open requests' bodies, which tenants share. They take at most three
    times this in memory: a body that takes more counts as larger."""
    max_requests_per_worker: PositiveInt | None = None
    """A model has at most this many open requests for each of its workers, and the rest queue.
    The default is 2,048, or 256 with tenants, since only the gateway's own queue is fair."""
    max_queued_requests: NonNegativeInt = 1024
    """The length of each model's queue. A request that finds it full gets a 429."""
    max_queue_seconds: PositiveFloat = 30
    """A request that has queued this long gets a 429."""


class Prices(Section):
    """These are the prices of a million tokens, in any one currency."""

    input: Price = 0
    """Prompt tokens that a worker computes."""
    cached_input: Price = 0
    """Prompt tokens that a worker finds in its cache."""
    output: Price = 0
    """Generated tokens."""


class RecordingConfig(Section):
    """These settings record chat requests, with their prompts, for `warmgate replay`."""

    path: Path
    """The JSON Lines file to append to."""
    sample: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The share of conversations to record. Each is recorded whole or not at all."""
    max_bytes: PositiveInt = 256 * 2**20
    """Recording stops when the file would grow past this size."""


class RepairsConfig(Section):
    """Repairs are edits that keep a client's prefix the same from one request to the next.

    A pattern with a group named `only` drops or moves just that group's text, not the whole line.
    """

    sort_tools: bool = False
    """Puts the tools in the order of their names."""
    drop_system_lines: tuple[re.Pattern[str], ...] = ()
    """Regular expressions. A line of the system prompt that has a match is removed."""
    move_system_lines: tuple[re.Pattern[str], ...] = ()
    """Regular expressions. A matching line of the system prompt moves to the last message's end."""
    move_task_lines: tuple[re.Pattern[str], ...] = ()
    """The same, for the lines of the messages between the system prompt and the first reply."""


class TenantKey(Key):
    """A tenant's key is read from the environment or from a file, and may have a name."""

    name: Name | None = None
    """The log, the request's page and the usage show this, to tell who made a request."""


class TenantConfig(Section):
    """These settings identify one tenant and limit what it may use."""

    keys: Annotated[list[TenantKey], BeforeValidator(lambda keys: keys or [])] = []
    """The API keys that identify this tenant."""
    priority: int = Field(default=1, ge=1, le=1000)
    """Under overload, tenants share the workers in proportion to this."""
    tokens_per_minute: PositiveInt | None = None
    """The rate limit on prompt and output tokens together."""
    tokens_per_day: PositiveInt | None = None
    """The quota of prompt and output tokens together, for each UTC day."""
    tokens_per_month: PositiveInt | None = None
    """The same, for each UTC calendar month."""
    models: Annotated[list[Name], Field(min_length=1)] | None = None
    """The only models, LoRA adapters and aliases that this tenant may use. The default is all."""
    allow_mode_header: bool | None = None
    """Overrides the top level's. If true, the tenant can pass its window with `x-warmgate-mode`."""
    context_budget: BudgetConfig | None = None
    """Each key that is given overrides the model's."""

    @model_validator(mode="before")
    @classmethod
    def _may_be_blank(cls, given: Any) -> Any:
        """Deleting the lines of a tenant's last key can leave nothing under its name."""
        return {} if given is None else given


class ModelConfig(Section):
    """These settings apply to every model at the top level, or to one model under `models`."""

    tokenizer: str | None = None
    """A hub name or a folder. The default is the `root` that the worker reports."""
    chat_template: FilePath | None = None
    """The file that the workers were given as `--chat-template`."""
    chat_template_kwargs: dict[str, Any] = {}
    """What the workers were given as `--default-chat-template-kwargs`."""
    media_tokens: PositiveInt = 1024
    """The tokens counted for one image, audio or video part."""
    context_budget: BudgetConfig = BudgetConfig()
    routing: RoutingConfig = RoutingConfig()
    split: SplitMode = "auto"
    """When a prefill worker computes the prompt, if the model has one. `auto` is when it pays."""
    repairs: RepairsConfig = RepairsConfig()
    prices: Prices = Prices()


class NamedModelConfig(ModelConfig):
    """These are the settings of one model under `models`."""

    fallback: list[Name] = []
    """The served models that take its requests, in this order, while it is down or overloaded."""


class Config(ModelConfig):
    """These are all the settings of the gateway."""

    workers: list[WorkerUrl] = []
    """The base URLs of the vLLM workers."""
    prefill_workers: list[WorkerUrl] = []
    """The base URLs of workers that only prefill, and hand the KV cache to the others."""
    discovery: DiscoveryConfig = DiscoveryConfig()
    """Where to find more workers."""
    worker_key: Secret | None = None
    """What the workers were given as `--api-key`. Without tenants, clients must send it too."""
    allow_anonymous: bool = False
    """Serves clients that send no key, although the workers demand `worker_key`."""
    worker_tls: WorkerTls = WorkerTls()
    kv_events: KvEventsConfig = KvEventsConfig()
    host: str = "127.0.0.1"
    """The address that both ports listen on."""
    port: Port = 8080
    """The port for clients."""
    admin_port: Port = 8081
    """The port for metrics, probes and status."""
    tls: Tls | None = None
    """Serves both ports over TLS."""
    cors_origins: list[Origin] = []
    """The origins of the web pages that may call the clients' port."""
    admin_key: Key | None = None
    """The key that `/status` and cordoning require. Without it, they answer only localhost."""
    aliases: dict[Name, Name | dict[Name, Weight]] = {}
    """Other names for served models. One with weights divides conversations among several."""
    tenants: dict[Name, TenantConfig] = {}
    """Tenants by name. If any is listed, every request must belong to a tenant."""
    tenant_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    """A header in which an authenticating proxy names the tenant. Clients must not reach it."""
    salt_secret: Secret | None = None
    """The secret from which tenants' cache salts are derived. All replicas need the same."""
    models: dict[str, NamedModelConfig] = {}
    """Settings by served model name. Each key that is given overrides the top level's."""
    allow_mode_header: bool | None = None
    """Whether a client may choose its mode with `x-warmgate-mode`. By default it may, except that
    a tenant with a budget or a window in this file may not choose `off` or `observe`."""
    health_check_seconds: PositiveFloat = 1
    """The pause between two checks of a worker's health and metrics."""
    heartbeat_seconds: PositiveFloat | None = None
    """A stream that has been silent this long gets a comment, so that proxies keep it open."""
    drain_delay_seconds: NonNegativeFloat = 0
    """How long new requests are still taken after SIGTERM, while a load balancer catches up."""
    recording: RecordingConfig | None = None
    shared_state: ValkeyServer | None = None
    summary_store: StoreConfig = StoreConfig()
    timeouts: Timeouts = Timeouts()
    limits: Limits = Limits()

    @property
    def lists_tenants(self) -> bool:
        """A list that has lost its last tenant still counts, and admits nobody."""
        return bool(self.tenants or (self.salt_secret and "tenants" in self.model_fields_set))

    @property
    def has_tenants(self) -> bool:
        return self.lists_tenants or bool(self.tenant_header)

    @property
    def is_open(self) -> bool:
        """Whether a client needs no key."""
        return not self.has_tenants and (self.allow_anonymous or not self.worker_key)

    @property
    def has_roles(self) -> bool:
        return bool(self.prefill_workers) or self.discovery.finds_prefill_workers

    @property
    def store_of_summaries(self) -> StoreConfig:
        own = self.summary_store
        if own.url or own.path or not self.shared_state:
            return own
        return own.model_copy(update=dict(self.shared_state))

    @property
    def requests_per_worker(self) -> int:
        return self.limits.max_requests_per_worker or (256 if self.has_tenants else 2048)

    @property
    def plain_aliases(self) -> dict[str, str]:
        return {name: target for name, target in self.aliases.items() if isinstance(target, str)}

    @property
    def weighted_aliases(self) -> dict[str, dict[str, float]]:
        return {name: sides for name, sides in self.aliases.items() if isinstance(sides, dict)}

    @property
    def model_names(self) -> set[str]:
        """Return the names that workers are expected to serve."""
        return {*self.models, *self.plain_aliases.values()}.union(*self.weighted_aliases.values())

    def fallbacks(self, model: str) -> list[str]:
        """Return a model's own fallbacks, and after them theirs."""
        found = [model]
        for name in found:
            own = self.models[name].fallback if name in self.models else []
            if model in own:
                through = "" if name == model else f" through {name}"
                raise ValueError(f"models.{model}.fallback leads back to {model}{through}")
            found += [other for other in dict.fromkeys(own) if other not in found]
        return found[1:]

    def allows_mode(self, mode: Mode, tenant: str, budget: BudgetConfig) -> bool:
        """Whether a client of this tenant may choose `mode` in place of its budget's own."""
        own = self.tenants.get(tenant)
        for allowed in (own.allow_mode_header if own else None, self.allow_mode_header):
            if allowed is not None:
                return allowed
        is_limited = tenant and (budget.window or (own and own.context_budget))
        return not is_limited or mode in (Mode.TRIM, Mode.REJECT)

    def for_model(self, name: str) -> ModelConfig:
        shared = self.model_dump(include=set(ModelConfig.model_fields), exclude_unset=True)
        own = self.models.get(name, ModelConfig()).model_dump(exclude_unset=True)
        own.pop("fallback", None)
        return ModelConfig.model_validate(overlay(shared, own))

    def budgets(self, model: str) -> dict[str, BudgetConfig]:
        """Return the model's budget under "", and each tenant's override under its name."""
        budgets = {"": self.for_model(model).context_budget}
        shared = budgets[""].model_dump(exclude_unset=True)
        for name, tenant in self.tenants.items():
            if tenant.context_budget:
                own = tenant.context_budget.model_dump(exclude_unset=True)
                budgets[name] = BudgetConfig.model_validate(overlay(shared, own))
        return budgets

    def passable_windows(self) -> list[str]:
        """Describe each tenant that has a window of its own and a mode that ignores it."""
        problems, budgets = [], [self.budgets(model) for model in ("", *self.models)]
        for name, tenant in self.tenants.items():
            if not tenant.context_budget or not (window := tenant.context_budget.window):
                continue
            modes = {of_model[name].mode for of_model in budgets}
            if unenforced := modes & {Mode.OFF, Mode.OBSERVE}:
                whose = f"The tenant {name} can pass its window of {window} tokens"
                problems.append(f"{whose}, since its mode is {min(unenforced)}.")
        return problems

    @model_validator(mode="after")
    def _every_name_leads_to_a_model(self) -> Self:
        for name in self.models:
            self.fallbacks(name)
        for name, weights in self.weighted_aliases.items():
            if not any(weights.values()):
                raise ValueError(f"aliases.{name} needs a model with a weight above 0")
        return self

    @model_validator(mode="after")
    def _tenants_can_be_told_apart(self) -> Self:
        if self.has_tenants and not self.salt_secret:
            raise ValueError("tenants need a salt_secret, which keeps their caches apart")
        if self.has_tenants and self.allow_anonymous:
            raise ValueError("allow_anonymous cannot stand beside tenants or tenant_header")
        owners: dict[str, str] = {}
        for name, tenant in self.tenants.items():
            for key in tenant.keys:
                if key.value and (owner := owners.setdefault(key.value, name)) != name:
                    raise ValueError(f"the tenants {owner!r} and {name!r} have the same key")
        return self


@dataclass(slots=True)
class LiveConfig:
    """A reload replaces `current`, so read it at each use."""

    current: Config
