"""Each tokenizer is loaded once, off the event loop."""

import asyncio
import gc
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from weakref import WeakValueDictionary

from budget import TokenizerError
from budget.serving import ChatTokenizer, HubError, Memo
from gateway.config import Config, ModelConfig

KEPT_UNUSED = 4
HUB_SECONDS = 3
"""A model cannot be served while it waits this long for the hub's first answer."""
SLOW_HUB_SECONDS = 20


def tokenizer_key(source: str, config: ModelConfig) -> str:
    """Return a key that is equal for settings that count alike. It holds the template's text."""
    try:
        template = _template(config)
    except TokenizerError as error:
        template = str(error)
    return repr((source, template, config.chat_template_kwargs, config.media_tokens))


def _template(config: ModelConfig) -> str | None:
    try:
        return config.chat_template.read_text("utf-8-sig") if config.chat_template else None
    except (OSError, UnicodeError) as error:
        raise TokenizerError(f"cannot read chat_template: {error}") from None


def load_tokenizer(
    source: str, config: ModelConfig, hub_seconds: float | None = None, memo: Memo | None = None
) -> ChatTokenizer:
    tokenizer = ChatTokenizer.load(
        source,
        chat_template=_template(config),
        template_kwargs=config.chat_template_kwargs,
        media_tokens=config.media_tokens,
        hub_seconds=hub_seconds,
        memo=memo,
    )
    # Without a freeze, each full collection would walk every imported object while streams wait.
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    return tokenizer


class Tokenizers:
    """The cache keeps the tokenizers in use and the latest few, so reloads do not pile them up."""

    def __init__(self) -> None:
        self.memo = Memo()
        """All models and tenants cache their counts and cuts here."""
        self._loaded: WeakValueDictionary[str, ChatTokenizer] = WeakValueDictionary()
        self._latest: deque[ChatTokenizer] = deque(maxlen=KEPT_UNUSED)
        self._one_at_a_time = asyncio.Lock()  # loading takes far more memory than using

    async def load(
        self, source: str, config: ModelConfig, hub_seconds: float | None = None
    ) -> ChatTokenizer:
        key = tokenizer_key(source, config)
        async with self._one_at_a_time:
            if (tokenizer := self._loaded.get(key)) is None:
                thread = ThreadPoolExecutor(1)
                loading = thread.submit(load_tokenizer, source, config, hub_seconds, self.memo)
                thread.shutdown(wait=False)  # only its end frees the encoder's cache of words
                tokenizer = await asyncio.wrap_future(loading)
                self._loaded[key] = tokenizer
                self._latest.append(tokenizer)
        return tokenizer

    async def load_named(self, config: Config) -> None:
        """Load the tokenizers that the config names, so that a wrong name fails at once.

        A hub that is down says nothing about the name, and the workers can count meanwhile.
        """
        for own in (config, *map(config.for_model, config.models)):
            if own.tokenizer:
                with suppress(HubError):
                    await self.load(own.tokenizer, own, HUB_SECONDS)
