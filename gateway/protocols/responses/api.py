"""Prepares a Responses request."""

from typing import Any

from budget import ContextOverflowError
from gateway.base.errors import invalid
from gateway.pipeline.stored import Held, own_id
from gateway.protocols.adapter import Adapter, Fields
from gateway.protocols.parts import without_pool_marks
from gateway.protocols.responses.dialect import OPENAI_RESPONSES
from gateway.protocols.responses.read import input_items, read_responses
from gateway.protocols.responses.write import write_responses
from gateway.request.body import Body
from gateway.request.context import Terms
from gateway.request.prepared import NO_PREFIX, Api, Job, clamp_output
from gateway.request.record import Count

_OUTPUT_LIMIT = "max_output_tokens"
_ADAPTER = Adapter(lambda fields, _: read_responses(fields), write_responses, _OUTPUT_LIMIT)
_HELD_HISTORY = {"role": "user", "content": "."}


def _prepare(body: Body, terms: Terms) -> Job:
    return _ADAPTER.prepare(body, terms, **_stamp(body, terms))


def continue_response(previous: Held, body: Body, terms: Terms) -> Job:
    """The worker puts the history that it holds before the input, where no cut can reach it."""
    if not previous.worker.serves(terms.name):
        raise invalid("The previous response is another model's.", "previous_response_id")
    _ADAPTER.translate(body, terms)
    body = without_pool_marks(body)
    fitter, tokens = terms.fitter, _estimate(previous.response, body.fields, terms)
    room = fitter.window - tokens
    if terms.enforced and not fitter.admits(tokens, body.get(_OUTPUT_LIMIT, int)):
        raise ContextOverflowError(tokens, tokens, fitter.budget, fitter.window)
    limits = clamp_output(body, (_OUTPUT_LIMIT,), room, terms)
    return Job(
        body=body.encode({**body.fields, **limits, **_stamp(body, terms), **terms.stamp(body)}),
        prefix=NO_PREFIX,
        count=Count(tokens, tokens, fitter.budget, exact=False, mode=terms.mode),
        clamped_max_tokens=limits.get(_OUTPUT_LIMIT),
        worker=previous.worker.url,
    )


def _estimate(previous: Fields, fields: Fields, terms: Terms) -> int:
    """The previous prompt, less its instructions and tools, plus its reply and this request."""

    def count(request: Fields, items: list[Any]) -> int:
        chat = read_responses({**request, "input": [_HELD_HISTORY, *items]}).request
        return terms.tokenizer.prompt(chat).tokens

    output = previous.get("output") or []
    reply = [item for item in output if item.get("type") in ("message", "function_call")]
    before = {key: previous.get(key) for key in ("instructions", "tools")}
    held = (previous.get("usage") or {}).get("input_tokens", 0) - count(before, [])
    return max(0, held) + count(fields, [*reply, *input_items(fields)])


def _stamp(body: Body, terms: Terms) -> dict[str, str]:
    # vLLM would put the first into the prompt uncounted, and lose the second's history.
    for param in ("previous_input_messages", "conversation"):
        if body.fields.get(param):
            raise invalid(f"{param} is not supported. Send the whole conversation as input.", param)
    # A worker stores a response under its request_id, so a tenant must not choose one.
    return {"request_id": own_id(terms.tenant)} if terms.tenant.name else {}


RESPONSES = Api("/v1/responses", OPENAI_RESPONSES, _prepare)
