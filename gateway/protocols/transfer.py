"""The request and reply fields by which vLLM's NIXL connector moves a KV cache between workers."""

from typing import Any

import msgspec

from gateway.protocols.protocol import Fields

_ONE_TOKEN = {
    "/v1/chat/completions": {"max_tokens": 1},
    "/v1/completions": {"max_tokens": 1},
    "/v1/messages": {"max_tokens": 1},
    # A stored response of one token could be found in place of the decoder's.
    "/v1/responses": {"max_output_tokens": 1, "store": False},
}
_DECODER_ONLY = ("stream_options", "max_completion_tokens", "min_tokens", "background")


class _Prefilled(msgspec.Struct):
    kv_transfer_params: dict[str, Any] | None = None


def can_split(path: str, fields: Fields) -> bool:
    """A transfer serves one sequence, and carries no log probabilities of the prompt."""
    prompt = fields.get("prompt")
    is_batch = isinstance(prompt, list) and len(prompt) > 1 and not isinstance(prompt[0], int)
    has_several = is_batch or fields.get("n") not in (None, 1) or fields.get("use_beam_search")
    scores_prompt = fields.get("echo") or fields.get("prompt_logprobs") is not None
    return path in _ONE_TOKEN and not has_several and not scores_prompt


def prefill_fields(path: str, fields: Fields) -> Fields:
    """Return the request that makes a worker compute the prompt and hold its blocks."""
    kept = {name: value for name, value in fields.items() if name not in _DECODER_ONLY}
    transfer = {"do_remote_decode": True, "do_remote_prefill": False}
    return {**kept, **_ONE_TOKEN[path], "stream": False, "kv_transfer_params": transfer}


def read_transfer(reply: bytes) -> dict[str, Any] | None:
    """Return the `kv_transfer_params` with which a decoder pulls the blocks, if there are any."""
    try:
        return msgspec.json.decode(reply, type=_Prefilled).kv_transfer_params or None
    except (ValueError, RecursionError):
        return None
