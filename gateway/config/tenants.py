"""This module defines an entry of the `tenants` section of the config file."""

from pydantic import Field, PositiveInt

from budget.serving import BudgetConfig
from gateway.config.section import Secret, Section


class TenantConfig(Section):
    """These settings identify one tenant and limit what it may use."""

    keys: list[Secret] = []
    """The API keys that identify this tenant."""
    priority: int = Field(default=1, ge=1, le=1000)
    """Under overload, tenants share the workers in proportion to this."""
    tokens_per_minute: PositiveInt | None = None
    """The rate limit on prompt and output tokens together, at each gateway replica."""
    context_budget: BudgetConfig | None = None
    """Each key that is given overrides the model's."""
