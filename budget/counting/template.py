"""A chat template is compiled here, together with what vLLM concludes from its source."""

from datetime import datetime, tzinfo
from functools import cache, partial
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from budget.counting.content_format import loops_over_content
from budget.counting.loops import Loops, with_loop_hooks
from budget.counting.media import MediaParts
from budget.counting.messages import template_messages, without_developer
from budget.counting.sandbox import Sandbox
from budget.counting.shapes import Json
from budget.counting.tracked import NotResumableError
from budget.errors import InvalidRequestError, TemplateError

_END_TAG = "CONTINUE_FINAL_MESSAGE_TAG"
_ARGUMENTS = ("tools", "documents", "add_generation_prompt", "continue_final_message")


class ChatTemplate:
    has_checkpoints = True

    def __init__(self, source: str, tokenizer: Any) -> None:
        sandbox = Sandbox()
        tree = sandbox.parse(source)
        self.as_parts = loops_over_content(tree)
        self.knows_developer = '"developer"' in source or "'developer'" in source
        self.prints_date = "strftime_now" in source
        self.merges_inline_system = _refuses_later_system(source)
        self._names = meta.find_undeclared_variables(tree).union(_ARGUMENTS)
        self._special_tokens: Json = dict(tokenizer.special_tokens_map)
        self._compiled = sandbox.with_checkpoints(sandbox.parse(source))
        self.is_resumable = with_loop_hooks(tree)
        self._hooked = cache(partial(sandbox.with_checkpoints, tree))  # compiling is slow

    def render(
        self, messages: object, variables: Json, media: MediaParts, zone: tzinfo | None = None
    ) -> str:
        """Checks a request's `messages` and returns the text of its prompt."""
        rebuilt = template_messages(messages, media, as_parts=self.as_parts)
        if not self.knows_developer:
            rebuilt = without_developer(rebuilt)
        try:
            return self._text(rebuilt, self._known(variables, zone))
        except InvalidRequestError:
            raise
        except Exception as error:  # a template is a program, and can fail in any way
            # Python's own messages can quote the prompt; the template's are meant for the client.
            cause = error.message if type(error) is jinja2.TemplateError else type(error).__name__
            raise TemplateError(
                f"The model's chat template refuses this request: {str(cause)[:300]}", "messages"
            ) from error

    def resume(self, loops: Loops, variables: Json, zone: tzinfo | None = None) -> None:
        """Renders into `loops`, which skips what it knows. Raises whatever the template does."""
        scope = self._special_tokens | self._known(variables, zone)
        if scope.pop("continue_final_message"):
            raise NotResumableError
        loops.render(self._hooked(), scope)

    def _known(self, variables: Json, zone: tzinfo | None) -> Json:
        known = {name: variables[name] for name in self._names.intersection(variables)}
        if zone:
            known["strftime_now"] = datetime.now(zone).replace(tzinfo=None).strftime
        return known

    def _text(self, messages: list[Json], variables: Json) -> str:
        scope = self._special_tokens | variables
        if not scope.pop("continue_final_message"):
            return self._compiled.render(scope, messages=messages)
        # The prompt ends where the last message's text does, so mark that place and cut there.
        said, content = _tagged(messages[-1]["content"])
        messages = [*messages[:-1], messages[-1] | {"content": content}]
        whole = self._compiled.render(scope, messages=messages)
        text, tag, rest = whole.rpartition(_END_TAG)
        if not tag or said.strip() not in whole:
            raise jinja2.TemplateError("it does not render the message to be continued.")
        return text if rest.startswith(" ") else text.rstrip()


class ReferenceTemplate(ChatTemplate):
    """The reference template leaves rendering to transformers, which is several times slower."""

    has_checkpoints = False

    def __init__(self, source: str, tokenizer: Any) -> None:
        super().__init__(source, tokenizer)
        self._source, self._tokenizer = source, tokenizer
        self.is_resumable = False

    def _text(self, messages: list[Json], variables: Json) -> str:
        options = {"chat_template": self._source, "tokenize": False}
        return str(self._tokenizer.apply_chat_template(messages, **options, **variables))


def _refuses_later_system(source: str) -> bool:
    """Returns whether a second system message fails, in the bare sandbox that vLLM tries it in."""
    bare = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    messages = [{"role": role, "content": "t"} for role in ("system", "user") * 2]
    try:
        bare.from_string(source).render(messages=messages, add_generation_prompt=False)
    except Exception:  # noqa: BLE001 (a template can fail in any way)
        return True
    return False


def _tagged(content: str | list[Json]) -> tuple[str, str | list[Json]]:
    """Returns the last text of some content, and the content with the end tag after that text."""
    if isinstance(content, str):
        return content, f"{content}{_END_TAG} "
    for index, part in reversed(list(enumerate(content))):
        if "text" in part:
            said, tagged = _tagged(part["text"])
            return said, [*content[:index], part | {"text": tagged}, *content[index + 1 :]]
    raise jinja2.TemplateError("the final message has no text to continue.")
