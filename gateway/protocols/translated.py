"""Some APIs are translated to a chat request to be fitted. The worker gets the original API."""

from abc import abstractmethod
from dataclasses import replace

from budget import ContextOverflowError, Fitted
from budget.serving import ORIGIN_KEY, ChatRequest
from gateway.protocols.chat import estimated, fit_chat, prepare_chat, tokenize_differs
from gateway.protocols.fields import refuse_hidden_prompts, without_pool_marks
from gateway.protocols.protocol import ApiProtocol, Fields
from gateway.protocols.translation import Translation
from gateway.request.body import Body
from gateway.request.context import RequestContext
from gateway.request.prepared import Chat, PreparedRequest


class TranslatedProtocol(ApiProtocol):
    output_limit: str
    """Each API has its own name for `max_tokens`."""

    @abstractmethod
    def to_chat(self, fields: Fields, context: RequestContext) -> Translation:
        """Translate a request exactly as vLLM would."""

    @abstractmethod
    def from_chat(self, fields: Fields, translation: Translation, fitted: ChatRequest) -> Fields:
        """Apply the changes that the fit made to the client's own fields."""

    @abstractmethod
    def read_context_management(
        self, fields: Fields, translation: Translation, context: RequestContext
    ) -> None:
        """Add the edits that the client asks for, or warnings, to the translation."""

    def translate(self, body: Body, context: RequestContext) -> Translation:
        refuse_hidden_prompts(body)
        body.get(self.output_limit, int)
        translation = self.to_chat(body.fields, context)
        self.read_context_management(body.fields, translation, context)
        return translation

    def prepare(self, body: Body, context: RequestContext) -> PreparedRequest:
        translation = self.translate(body, context)
        chat = fit_translation(translation, context)
        fitted = chat.fitted
        if fitted.request is translation.request:
            fields = without_pool_marks(body.fields, body)
        else:
            written = self.from_chat(body.fields, translation, fitted.request)
            fields = without_pool_marks(written, body)
            fitted = _recounted(fitted, self.to_chat(fields, context).request, context)
        chat = replace(chat, fitted=fitted)
        if not translation.exact or tokenize_differs(context):
            chat = estimated(chat)
        prepared = prepare_chat(body, context, chat, fields, (self.output_limit,))
        return replace(prepared, warnings=tuple(translation.warnings))


def fit_translation(translation: Translation, context: RequestContext) -> Chat:
    return fit_chat(translation.request, context, translation.edits, translation.joined)


def _recounted(fitted: Fitted, sent: ChatRequest, context: RequestContext) -> Fitted:
    """An API cannot express all that a chat request can, so the count follows what was sent."""
    if _are_alike(sent, fitted.request):
        return fitted
    prompt, fitter = context.counter.prompt(sent), context.fitter
    if context.enforces_budget and prompt.tokens > max(fitter.budget, fitted.prompt.tokens):
        original_tokens = fitted.original_tokens
        raise ContextOverflowError(original_tokens, prompt.tokens, fitter.budget, fitter.window)
    return replace(fitted, prompt=prompt)


def _are_alike(sent: ChatRequest, fitted: ChatRequest) -> bool:
    """Whether two requests differ only in their messages' origins."""
    own, others = sent["messages"], fitted["messages"]
    return (
        len(own) == len(others)
        and {**sent, "messages": others} == fitted
        and all(m == {**o, ORIGIN_KEY: m[ORIGIN_KEY]} for m, o in zip(own, others, strict=True))
    )
