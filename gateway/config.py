"""The settings of the config file. The libraries define their own sections."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
)
from yarl import URL

from budget.config import BudgetConfig
from router import RoutingConfig


def _worker_url(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("a worker is a URL such as http://10.0.0.5:8000")
    if url.user or url.password or url.query_string or url.fragment:
        raise ValueError("a worker's URL is shown in logs, so it takes no credentials or query")
    return str(url).rstrip("/").removesuffix("/v1")


WorkerUrl = Annotated[str, AfterValidator(_worker_url)]
Port = Annotated[int, Field(ge=0, le=65535)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Timeouts(Section):
    connect_seconds: PositiveFloat = 5
    """To open a connection to a worker."""
    first_byte_seconds: PositiveFloat | None = None
    """Until a reply begins. An unstreamed reply begins only when it is complete."""
    chunk_seconds: PositiveFloat | None = 300
    """Between the chunks of a stream."""


class Limits(Section):
    max_body_bytes: PositiveInt = 64 * 2**20
    """The largest request body, after decompression."""


class ModelConfig(Section):
    """Settings that stand at the top level for every model, or under `models` for one."""

    tokenizer: str | None = None
    """A hub name or a folder. The default is the `root` that the worker reports."""
    chat_template: FilePath | None = None
    """The file that the workers were given as `--chat-template`."""
    chat_template_kwargs: dict[str, Any] = {}
    """What the workers were given as `--default-chat-template-kwargs`."""
    media_tokens: PositiveInt = 1024
    """What one image, audio or video part is charged."""
    context_budget: BudgetConfig = BudgetConfig()
    routing: RoutingConfig = RoutingConfig()


class Config(ModelConfig):
    workers: list[WorkerUrl] = []
    """The base URLs of the vLLM workers."""
    host: str = "127.0.0.1"
    """The address that both ports listen on."""
    port: Port = 8080
    """For clients."""
    admin_port: Port = 8081
    """For metrics, probes and status."""
    models: dict[str, ModelConfig] = {}
    """Settings by served model name. Each key that is given overrides the top level's."""
    allow_mode_header: bool = True
    """Whether a client may choose its mode with `x-warmgate-mode`."""
    health_check_seconds: PositiveFloat = 1
    """The pause between two checks of a worker's health and metrics."""
    timeouts: Timeouts = Timeouts()
    limits: Limits = Limits()

    def for_model(self, name: str) -> ModelConfig:
        shared = self.model_dump(include=set(ModelConfig.model_fields), exclude_unset=True)
        own = self.models.get(name, ModelConfig()).model_dump(exclude_unset=True)
        return ModelConfig.model_validate(overlay(shared, own))


def overlay(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both_nest = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = overlay(base[key], value) if both_nest else value
    return merged
