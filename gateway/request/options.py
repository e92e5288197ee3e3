"""vLLM takes `256.0` or `"256"` for a number, and `0` or `"false"` for a boolean."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

_INTEGER, _BOOLEAN = TypeAdapter(int), TypeAdapter(bool)
_OPTIONS: Mapping[str, Any] = {
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), _INTEGER),
    **dict.fromkeys(("min_tokens", "thinking_token_budget"), _INTEGER),
    **dict.fromkeys(("n", "priority", "stream_interval", "truncate_prompt_tokens"), _INTEGER),
    **dict.fromkeys(("stream", "background", "store", "parallel_tool_calls"), _BOOLEAN),
    **dict.fromkeys(("add_generation_prompt", "continue_final_message"), _BOOLEAN),
    **dict.fromkeys(("add_special_tokens", "return_token_ids"), _BOOLEAN),
    "stream_options": dict.fromkeys(("include_usage", "continuous_usage_stats"), _BOOLEAN),
    "thinking": {"budget_tokens": _INTEGER},
}


def coerce_options(fields: dict[str, Any], types: Mapping[str, Any] = _OPTIONS) -> None:
    """Give each option that the gateway reads the value that vLLM will read, in place.

    A value that vLLM would refuse stays as it is.
    """
    for name, kind in types.items():
        if (value := fields.get(name)) is None:
            continue
        if isinstance(kind, TypeAdapter):
            with suppress(ValidationError):
                fields[name] = kind.validate_python(value)
        elif isinstance(value, dict):
            coerce_options(value, kind)
