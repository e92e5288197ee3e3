"""The top level of the config file. Its sections are beside it, and in `budget` and `router`."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from budget.serving import BudgetConfig, Mode
from gateway.config.discovery import DiscoveryConfig
from gateway.config.kv_events import KvEventsConfig
from gateway.config.limits import Limits, Timeouts
from gateway.config.models import ModelConfig, NamedModelConfig, Prices, RepairsConfig
from gateway.config.origins import Origin
from gateway.config.recording import RecordingConfig
from gateway.config.section import Key, Name, Secret, WorkerUrl, overlay
from gateway.config.summary_store import StoreConfig
from gateway.config.tenants import TenantConfig
from gateway.config.tls import Tls, WorkerTls
from gateway.config.valkey import ValkeyServer

__all__ = [
    "Config",
    "Limits",
    "LiveConfig",
    "ModelConfig",
    "Prices",
    "RecordingConfig",
    "RepairsConfig",
    "TenantConfig",
    "Timeouts",
]

Port = Annotated[int, Field(ge=0, le=65535)]
Weight = Annotated[float, Field(ge=0, le=1e9)]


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
