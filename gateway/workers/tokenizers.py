"""Loads each tokenizer once, off the event loop."""

import asyncio
import gc

from budget.counting import ChatTokenizer
from budget.errors import TokenizerError
from gateway.config import ModelConfig


def load_tokenizer(source: str, config: ModelConfig) -> ChatTokenizer:
    try:
        template = config.chat_template.read_text("utf-8-sig") if config.chat_template else None
    except (OSError, UnicodeError) as error:
        raise TokenizerError(f"cannot read chat_template: {error}") from None
    return ChatTokenizer.load(
        source,
        chat_template=template,
        template_kwargs=config.chat_template_kwargs,
        media_tokens=config.media_tokens,
    )


class Tokenizers:
    def __init__(self) -> None:
        self._loaded: dict[str, ChatTokenizer] = {}
        self._one_at_a_time = asyncio.Lock()  # loading takes far more memory than using

    async def load(self, source: str, config: ModelConfig) -> ChatTokenizer:
        key = repr((source, config.chat_template, config.chat_template_kwargs, config.media_tokens))
        async with self._one_at_a_time:
            if key not in self._loaded:
                self._loaded[key] = await asyncio.to_thread(load_tokenizer, source, config)
                # Else each full collection walks all that was imported, while streams wait.
                gc.freeze()
        return self._loaded[key]
