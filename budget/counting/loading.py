"""A model's tokenizer, chat templates and context length are loaded from its files."""

import ctypes
import gc
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from budget.counting.encoder import Encoder, choose_encoder
from budget.counting.probes import compile_checked
from budget.counting.template import ChatTemplate
from budget.errors import HubError, TokenizerError

_UNSET_LENGTH = 10**9  # tokenizers write a huge number for "no limit"


class LoadedTokenizer(NamedTuple):
    encoder: Encoder
    templates: Mapping[str, ChatTemplate]
    window: int | None
    """The model's own files give this context length. A worker may serve another."""


def load_tokenizer(source: str, template: str | None, hub_seconds: float | None) -> LoadedTokenizer:
    if source.startswith(("/", ".", "~")) and not Path(source).expanduser().is_dir():
        raise TokenizerError(f"Cannot load the tokenizer {source}: there is no such folder.")
    path = Path(source).expanduser()
    hub_is_down = not (hub_seconds is None or path.is_dir() or _hub_answers(source, hub_seconds))
    try:
        model = _read(str(path), template, local_only=hub_is_down)
    except Exception as error:  # the libraries raise many kinds, plain Exception among them
        if hub_is_down and isinstance(error, OSError):
            message = f"Cannot load the tokenizer {source}: the model hub does not answer."
            raise HubError(message) from error
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise TokenizerError(f"Cannot load the tokenizer {source}: {cause}") from error
    # Parsing a vocabulary twice leaves over 100 MB free that glibc would otherwise keep.
    gc.collect()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    return model


def _hub_answers(source: str, seconds: float) -> bool:
    """Asks the hub once. Its own client would wait and retry for minutes, even for cached files."""
    from huggingface_hub import constants, get_session, hf_hub_url

    try:
        url = hf_hub_url(source, "tokenizer_config.json")
    except ValueError:
        return True  # no hub has such a name, and loading will say so
    try:
        return (
            constants.HF_HUB_OFFLINE or get_session().head(url, timeout=seconds).status_code < 500
        )
    except Exception:  # noqa: BLE001 (the errors are those of whichever HTTP library it uses)
        return False


def _read(source: str, template: str | None, *, local_only: bool) -> LoadedTokenizer:
    # Importing takes seconds, so it waits until here. It also warns that torch is missing.
    logging.getLogger("transformers").addFilter(_is_error)
    from transformers import AutoTokenizer
    from transformers.utils import logging as transformers_logging

    transformers_logging.set_verbosity(logging.ERROR)
    transformers_logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    tokenizer = AutoTokenizer.from_pretrained(
        source, trust_remote_code=False, local_files_only=local_only
    )
    # Given a config and no vocabulary, transformers makes a tokenizer that encodes to nothing.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ValueError("it has no vocabulary.")

    # An older vision model keeps its template in a file that the tokenizer does not look for.
    sources = template or tokenizer.chat_template
    sources = (
        sources or _json_file(source, "chat_template.json", local_only).get("chat_template") or {}
    )
    templates, prompts = {}, []
    for name, text in ({"default": sources} if isinstance(sources, str) else sources).items():
        if name in ("default", "tool_use"):
            templates[name], rendered = compile_checked(text, tokenizer)
            prompts += rendered
    encoder = choose_encoder(tokenizer, prompts)
    config = _json_file(source, "config.json", local_only)
    return LoadedTokenizer(encoder, templates, _window(config, tokenizer))


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def _window(config: dict[str, Any], tokenizer: Any) -> int | None:
    config = config.get("text_config") or config
    lengths = (config.get("max_position_embeddings"), tokenizer.model_max_length)
    return next((n for n in lengths if isinstance(n, int) and 0 < n < _UNSET_LENGTH), None)


def _json_file(source: str, name: str, local_only: bool) -> dict[str, Any]:
    from transformers.utils.hub import cached_file

    try:
        path = cached_file(source, name, local_files_only=local_only)
    except OSError:
        return {}
    return dict(json.loads(Path(path).read_bytes())) if path else {}
