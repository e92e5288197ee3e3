"""One entry of the `tenants` section."""

from pydantic import Field, PositiveInt

from budget.serving import BudgetConfig
from gateway.config.section import Secret, Section


class TenantConfig(Section):
    keys: list[Secret] = []
    """The API keys that stand for this tenant."""
    priority: int = Field(default=1, ge=1, le=1000)
    """Under overload, tenants share the workers in proportion to this."""
    tokens_per_minute: PositiveInt | None = None
    """Prompt and output tokens together, for each gateway replica."""
    context_budget: BudgetConfig | None = None
    """Each key that is given overrides the model's."""
