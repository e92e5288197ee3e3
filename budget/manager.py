"""The manager is the library's interface, for a program that runs without the gateway."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from budget.config import BudgetConfig
from budget.counting import ChatTokenizer
from budget.errors import InvalidRequestError
from budget.fit import Fitter
from budget.fitted import Fitted
from budget.memo import Memo
from budget.messages import text_of
from budget.pools import POOL_MARK, Pool

_logger = logging.getLogger("budget")


class TokenBudgetManager:
    """A manager fits conversations to one model's window. Threads and conversations can share it.

    `model` is a hub name or a folder. `settings` are the other keys of `context_budget`.
    """

    def __init__(
        self, model: str, context_limit: int, output_reserve: int = 2000, **settings: Any
    ) -> None:
        config = BudgetConfig(window=context_limit, reserve_output=output_reserve, **settings)
        if config.summaries:
            raise ValueError("summaries need the gateway, which has workers to write them")
        memo = Memo()
        self._fitter = Fitter(config, context_limit, memo)
        self._context_fitter = Fitter(config, context_limit, memo, expects_passages=True)
        self._tokenizer = ChatTokenizer.load(model, memo=memo)
        for warning in self._fitter.warnings:
            _logger.warning(warning)

    @property
    def budget(self) -> int:
        """Returns the most tokens that a prompt may have."""
        return self._fitter.budget

    def fit(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None = None,
        *,
        tool_groups: Collection[str] = (),
        **fields: Any,
    ) -> Fitted:
        """Returns the messages and tools to send. Pass the whole history every time.

        `fields` are those of a chat request that change its prompt, such as `documents` or
        `chat_template_kwargs`.
        """
        request = {"messages": list(messages), **fields} | ({"tools": list(tools)} if tools else {})
        return self._fitter.fit(request, self._tokenizer, tool_groups=tool_groups)

    def prepare_context(
        self,
        system_prompt: str,
        current_query: str,
        history: Sequence[Mapping[str, Any]] = (),
        retrieved_docs: Sequence[str | Mapping[str, Any]] = (),
    ) -> list[dict[str, Any]]:
        """Returns messages that fit: system, history, documents (best first), then the query."""
        if isinstance(retrieved_docs, str | Mapping):
            retrieved_docs = [retrieved_docs]
        parts = [_passage(document) for document in retrieved_docs or ()]
        system = [{"role": "system", "content": system_prompt}] if system_prompt else []
        content = [*parts, {"type": "text", "text": current_query}] if parts else current_query
        query = {"role": "user", "content": content}
        request = {"messages": [*system, *(history or ()), query]}
        *earlier, last = self._context_fitter.fit(request, self._tokenizer).messages
        # Every client takes a string. Some templates join parts more tightly than this.
        messages = [*earlier, {**last, "content": text_of(last)}]
        if self._tokenizer.prompt({"messages": messages}).tokens > self.budget:
            return [*earlier, last]
        return messages


def _passage(document: object) -> dict[str, Any]:
    if isinstance(document, Mapping):
        document = "\n".join(f"{key}: {value}" for key, value in document.items())
    if not isinstance(document, str):
        raise InvalidRequestError("A document must be a string or a mapping.", "retrieved_docs")
    return {"type": "text", "text": f"{document}\n", POOL_MARK: Pool.RETRIEVAL}
