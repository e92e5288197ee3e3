"""All models share one tokenizer cache, one set of connections and one set of tasks."""

from dataclasses import dataclass

from gateway.base.tasks import Tasks
from gateway.models.tokenizers import Tokenizers
from gateway.workers.connections import Connections


@dataclass(frozen=True)
class Resources:
    tokenizers: Tokenizers
    connections: Connections
    tasks: Tasks
