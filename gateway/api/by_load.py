"""Routes that are neither counted nor cut, and go to the least loaded worker."""

from collections.abc import Mapping
from typing import Any

from budget.counting.variables import check_kwargs
from gateway.api.body import Body
from gateway.api.job import NO_PREFIX, Api, Job
from gateway.api.openai import OPENAI
from gateway.errors import invalid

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
    check_kwargs(body.get("chat_template_kwargs", dict) or {})
    return Job(body.encode({**body.fields, **stamp}), NO_PREFIX, count=None)
