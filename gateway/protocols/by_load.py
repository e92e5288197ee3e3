"""The routes that are neither counted nor cut, and go to the least loaded worker."""

from budget.serving import check_template_kwargs
from gateway.base.errors import invalid
from gateway.protocols.openai import OpenAiProtocol
from gateway.protocols.protocol import Fields
from gateway.request.body import Body
from gateway.request.prepared import PreparedRequest

PATHS = (
    "/v1/embeddings",
    *("/rerank", "/v1/rerank", "/v2/rerank"),
    *("/score", "/v1/score"),
    *("/tokenize", "/detokenize"),
)


class ByLoad(OpenAiProtocol):
    def __init__(self, path: str) -> None:
        self.path = path

    def prepare_uncounted(self, body: Body, overrides: Fields) -> PreparedRequest:
        # These routes render templates too, and a client's own could occupy a worker for good.
        if body.fields.get("chat_template") is not None:
            raise invalid("A request may not bring its own chat_template.", "chat_template")
        check_template_kwargs(body.get("chat_template_kwargs", dict) or {})
        return PreparedRequest(body, {**body.fields, **overrides})


BY_LOAD = tuple(map(ByLoad, PATHS))
