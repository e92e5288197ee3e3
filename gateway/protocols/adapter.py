"""Takes another API's request through the chat budget, and back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from budget import ContextOverflowError, Fitted
from budget.serving import ORIGIN_KEY, ChatRequest
from gateway.protocols.chat import chat_job
from gateway.protocols.parts import without_pool_marks
from gateway.protocols.translation import Translation
from gateway.request.body import Body
from gateway.request.context import Terms
from gateway.request.prepared import Job, refuse_hidden_prompts

Fields = Mapping[str, Any]


@dataclass(frozen=True)
class Adapter:
    read: Callable[[Fields, Terms], Translation]
    write: Callable[[Fields, Translation, ChatRequest], Fields]
    output_limit: str

    def translate(self, body: Body, terms: Terms) -> Translation:
        refuse_hidden_prompts(body)
        body.get(self.output_limit, int)
        return self.read(body.fields, terms)

    def prepare(self, body: Body, terms: Terms, **overlay: object) -> Job:
        translation = self.translate(body, terms)
        body = without_pool_marks(body)
        fitted = terms.fit(translation.request)
        fields: Fields = body.fields
        if fitted.request is not translation.request:
            fields = self.write(fields, translation, fitted.request)
            fitted = _as_sent(fitted, self.read(fields, terms).request, terms)
        if not translation.exact:
            fitted = replace(fitted, prompt=replace(fitted.prompt, exact=False))
        limits = (self.output_limit,)
        return chat_job(body, terms, translation.request, fitted, {**fields, **overlay}, limits)


def _as_sent(fitted: Fitted, sent: ChatRequest, terms: Terms) -> Fitted:
    """An API cannot say all that a chat request can, so the count follows what it did say."""
    if _unmarked(sent) == _unmarked(fitted.request):
        return fitted
    prompt, fitter = terms.tokenizer.prompt(sent), terms.fitter
    if terms.enforced and prompt.tokens > max(fitter.budget, fitted.prompt.tokens):
        original_tokens = fitted.original_tokens
        raise ContextOverflowError(original_tokens, prompt.tokens, fitter.budget, fitter.window)
    return replace(fitted, prompt=prompt)


def _unmarked(request: ChatRequest) -> ChatRequest:
    return {**request, "messages": [{**message, ORIGIN_KEY: 0} for message in request["messages"]]}
