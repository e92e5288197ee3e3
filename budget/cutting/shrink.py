"""Shrinking shortens one text by its structure, and keeps its head and its tail."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from budget.records import wording

_ATTEMPTS = 8
_MAX_DEPTH = 16
_MIN_VALUE_CHARS = 80
_dumps = partial(json.dumps, ensure_ascii=False)


def shrink(text: str, tokens: int, count: Callable[[str], int]) -> str:
    """Returns a notice on one line, then as much of the text as fits. JSON stays JSON."""
    shorten = _json_shortener(text) or partial(_shorten_lines, text)
    chars = len(text) * tokens // max(1, count(text))
    for attempt in range(1, _ATTEMPTS + 1):
        shorter = shorten(chars)
        if (got := count(shorter)) <= tokens:
            return shorter
        chars = int(chars * tokens / got * 0.97**attempt**2)
    return wording.shrink_notice(len(text), len(text), "characters")


def _ends(sizes: Sequence[int], chars: int) -> tuple[int, int]:
    """Returns how many items to keep from the head and from the tail, taking from both evenly."""
    head = tail = head_chars = tail_chars = 0
    while head + tail < len(sizes):
        left = chars - head_chars - tail_chars
        head_fits, tail_fits = sizes[head] <= left, sizes[-1 - tail] <= left
        if head_fits and (head_chars <= tail_chars or not tail_fits):
            head, head_chars = head + 1, head_chars + sizes[head]
        elif tail_fits:
            tail, tail_chars = tail + 1, tail_chars + sizes[-1 - tail]
        else:
            break
    return head, tail


def _shorten_lines(text: str, chars: int) -> str:
    lines = text.split("\n")
    head, tail = _ends([len(line) + 1 for line in lines], chars)
    missing = len(lines) - head - tail
    kept = "\n".join([*lines[:head], wording.gap(missing, "lines"), *lines[len(lines) - tail :]])
    if missing and len(kept) > chars // 2:
        return wording.shrink_notice(missing, len(lines), "lines") + kept
    # The lines are too long to be kept whole.
    chars = min(chars, len(text) - 1)
    notice = wording.shrink_notice(len(text) - chars, len(text), "characters")
    return notice + _shorten_string(text, chars)


def _shorten_string(text: str, chars: int) -> str:
    tail = chars // 2
    gap = wording.gap(len(text) - chars, "characters")
    return text[: chars - tail] + gap + text[len(text) - tail :]


def _json_shortener(text: str) -> Callable[[int], str] | None:
    if not text.lstrip().startswith(("{", "[", '"')):
        return None
    try:
        # The standard library also accepts NaN, and its spacing is the one that prompts get.
        value = json.loads(text)
        whole = _dumps(value)
        whole.encode()  # an escaped half of a surrogate pair parses, but cannot be sent
    except (ValueError, RecursionError):
        return None

    def shorten(chars: int) -> str:
        pruned = _prune(value, chars, _MAX_DEPTH)
        kept = _dumps(pruned)
        if isinstance(value, list) and len(pruned) > 1:
            notice = wording.shrink_notice(len(value) - len(pruned), len(value), "items")
        else:
            notice = wording.shrink_notice(len(whole) - len(kept), len(whole), "characters")
        return notice + kept

    return shorten


def _prune(value: Any, chars: int, depth: int) -> Any:
    if isinstance(value, str):
        return _shorten_string(value, chars) if len(value) > chars + 24 else value
    if not isinstance(value, list | dict) or not value:
        return value
    if depth == 0:
        return type(value)()
    if isinstance(value, dict):
        return _prune_object(value, chars, depth)
    head, tail = _ends([len(_dumps(item)) + 2 for item in value], chars)
    if not head:
        return [_prune(value[0], chars, depth - 1)]
    return value[:head] + value[len(value) - tail :]


def _prune_object(value: dict[str, Any], chars: int, depth: int) -> dict[str, Any]:
    """Keeps small members whole and shrinks large ones. If they are too many, the middle goes."""
    sizes = {key: len(key) + len(_dumps(item)) + 6 for key, item in value.items()}
    keys = list(value)
    if sum(min(size, _MIN_VALUE_CHARS) for size in sizes.values()) > chars:
        head, tail = _ends(list(sizes.values()), chars)
        keys = keys[:head] + keys[len(keys) - tail :] or keys[:1]
    kept = {}
    for index, key in enumerate(sorted(keys, key=sizes.__getitem__)):
        share = max(0, chars) // (len(keys) - index)
        kept[key] = value[key] if sizes[key] <= share else _prune(value[key], share, depth - 1)
        chars -= min(sizes[key], share)
    return {key: kept[key] for key in keys}
