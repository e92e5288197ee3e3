"""The counter: a model's tokenizer and chat template behind one small interface."""

from array import array
from collections.abc import Mapping
from typing import Any, Literal, Self

from budget.counting.media import Media
from budget.counting.messages import conversation, without_developer
from budget.counting.template import ChatTemplate
from budget.counting.variables import variables
from budget.errors import TemplateError, TokenizerError
from budget.prompt import Prompt, Request


class ChatTokenizer:
    fast = False
    window: int | None = None
    media_tokens = 1024
    _hf: Any
    _template: ChatTemplate | None
    _defaults: Mapping[str, Any]

    @classmethod
    def load(
        cls,
        source: str,
        *,
        chat_template: str | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
        content_format: Literal["auto", "string", "openai"] = "auto",
        media_tokens: int = 1024,
    ) -> Self:
        from transformers import AutoTokenizer

        self = cls()
        try:
            self._hf = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            text = chat_template or self._hf.chat_template
            self._template = text and ChatTemplate(
                text, self._hf.special_tokens_map, content_format
            )
        except Exception as error:
            raise TokenizerError(f"Cannot load the tokenizer {source}: {error}") from error
        self.window, self.media_tokens = self._hf.model_max_length, media_tokens
        self._defaults = template_kwargs or {}
        return self

    def scoped(self, salt: str) -> Self:
        return self

    def prompt(self, request: Request) -> Prompt:
        if not self._template:
            raise TemplateError("This model has no chat template.")
        media = Media()
        values = variables(request, self._defaults)
        messages = conversation(request.get("messages"), media, as_parts=self._template.as_parts)
        if not self._template.knows_developer:
            messages = without_developer(messages)
        try:
            text = self._template.render(messages, values)
        except Exception as error:
            raise TemplateError(f"The chat template fails: {error}", "messages") from error
        if media.digests:
            ids = media.splice(text, lambda t: self.encode(t).tobytes(), self.media_tokens)
            return Prompt(array("I", ids), exact=False)
        return Prompt(self.encode(text, bool(request.get("add_special_tokens"))))

    def count(self, text: str) -> int:
        return len(self.encode(text))

    def encode(self, text: str, add_special_tokens: bool = False) -> "array[int]":
        return array(
            "I", self._hf.backend_tokenizer.encode(text, add_special_tokens=add_special_tokens).ids
        )
