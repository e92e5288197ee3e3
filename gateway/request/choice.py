"""The model that serves a request, and why."""

from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import quote


class ModelReason(StrEnum):
    """A reason says why a request has another model than it named. The values are metric labels."""

    ALIAS = "alias"
    WEIGHTED_ALIAS = "weighted_alias"
    NO_WORKER = "no_worker"
    OVERLOADED = "overloaded"
    WORKER_FAILED = "worker_failed"
    TOOL_LOOP = "tool_loop"
    STORED_RESPONSE = "stored_response"


@dataclass(frozen=True, slots=True)
class ModelChoice:
    """Its names are those by which workers know a model or a LoRA adapter."""

    name: str = ""
    intended: str = ""
    """The model that the request named, or that its alias gave it."""
    reason: ModelReason | None = None
    weighted_alias: str = ""
    untried: tuple[str, ...] = ()
    """The models that may still take the request, in order."""
    conversation_key: int | None = None
    """Only a request that may fall back has a key."""

    @property
    def is_fallback(self) -> bool:
        return self.name != self.intended

    def report(self) -> dict[str, str]:
        """Return the fields that say why this model, for the log and the request's page."""
        fields = {
            "model_reason": self.reason and self.reason.value,
            "weighted_alias": self.weighted_alias,
            "fallback_from": self.intended if self.is_fallback else None,
        }
        return {name: value for name, value in fields.items() if value}

    def reply_headers(self) -> dict[str, str]:
        headers = {"x-warmgate-model": quote(self.name, safe="/:@+= ")}
        return headers | {"x-warmgate-model-reason": self.reason.value} if self.reason else headers


NO_CHOICE = ModelChoice()
