"""The settings of one tenant in the config file."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from budget.serving import BudgetConfig
from gateway.config.section import Key, Name, Section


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
