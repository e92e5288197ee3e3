"""One chat template, compiled, with what vLLM concludes from its source."""

from typing import Any

from jinja2 import meta

from budget.counting.content_format import loops_over_content
from budget.counting.sandbox import environment
from budget.counting.shapes import Json

_END_TAG = "CONTINUE_FINAL_MESSAGE_TAG"


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Json, content_format: str) -> None:
        sandbox = environment()
        tree = sandbox.parse(source)
        self.source = source
        self.as_parts = content_format == "openai" or (
            content_format == "auto" and loops_over_content(tree)
        )
        self.knows_developer = '"developer"' in source or "'developer'" in source
        self._names = meta.find_undeclared_variables(tree)
        self._special_tokens = special_tokens
        self._compiled = sandbox.from_string(source)

    def render(self, messages: list[Json], variables: Json) -> str:
        if not variables["continue_final_message"]:
            return self._render(messages, variables)
        # The prompt ends where the last message's text does, so mark that place and cut there.
        final = messages[-1] | {"content": _tagged(messages[-1]["content"])}
        text, tag, rest = self._render([*messages[:-1], final], variables).rpartition(_END_TAG)
        if not tag:
            raise LookupError("the final message is not rendered")
        return text if rest.startswith(" ") else text.rstrip()

    def used(self, variables: Json) -> Json:
        return {name: variables[name] for name in self._names.intersection(variables)}

    def _render(self, messages: list[Json], variables: Json) -> str:
        return self._compiled.render(
            self._special_tokens | self.used(variables) | {"messages": messages}
        )


def _tagged(content: Any) -> str | list[Json]:
    if isinstance(content, str):
        return f"{content}{_END_TAG} "
    parts = list(content)
    last = max(index for index, part in enumerate(parts) if "text" in part)
    parts[last] = parts[last] | {"text": _tagged(parts[last]["text"])}
    return parts
