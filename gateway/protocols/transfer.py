"""The request and reply fields by which vLLM's NIXL connector moves a KV cache between workers."""

from typing import Any

import msgspec

from gateway.base.errors import invalid
from gateway.protocols.protocol import Fields
from gateway.request.body import Body
from gateway.request.prepared import PreparedRequest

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


def refuse_client_transfer(body: Body) -> None:
    """Refuse the fields that aim a worker at an address. vLLM also reads them in `vllm_xargs`."""
    for name in ("kv_transfer_params", "ec_transfer_params"):
        if body.fields.get(name) or name in (body.get("vllm_xargs", dict) or {}):
            raise invalid(f"{name} is not allowed: only the gateway arranges transfers.", name)


def can_split(path: str, prepared: PreparedRequest) -> bool:
    """A transfer serves one sequence, and carries no log probabilities of the prompt."""
    fields, count = prepared.fields, prepared.count
    # The prefix of a batch is that of its longest prompt.
    is_batch = "prompt" in fields and count and count.prompt_tokens > prepared.prefix.tokens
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
