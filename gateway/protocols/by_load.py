"""Routes that are neither counted nor cut, and go to the least loaded worker."""

from collections.abc import Mapping
from typing import Any

from budget.serving import check_template_kwargs
from gateway.base.errors import invalid
from gateway.protocols.openai import OPENAI
from gateway.request.body import Body
from gateway.request.prepared import NO_PREFIX, Api, Job

BY_LOAD = tuple(
    Api(path, OPENAI, prepare=None)
    for path in (
        "/v1/embeddings",
        *("/rerank", "/v1/rerank", "/v2/rerank"),
        *("/score", "/v1/score"),
        *("/tokenize", "/detokenize"),
    )
)


def bypass(body: Body, stamp: Mapping[str, Any]) -> Job:
    """These routes render templates too, and a client's own could occupy a worker for good."""
    if body.fields.get("chat_template") is not None:
        raise invalid("A request may not bring its own chat_template.", "chat_template")
    check_template_kwargs(body.get("chat_template_kwargs", dict) or {})
    return Job(body.encode({**body.fields, **stamp}), NO_PREFIX, count=None)
