"""A request that is not counted has its tokens estimated, for its tenant's rate limit."""

import re
from typing import NamedTuple

from gateway.request.body import Body

BYTES_PER_TOKEN = 4
_DATA_URL = re.compile(rb'"data:[\w.+/-]{1,100};base64,')
_MAX_MEDIA = 4096


class MediaEstimate(NamedTuple):
    """Each media part of this conversation counts as this many tokens."""

    conversation: int
    tokens: int


def estimate_tokens(body: Body, media_tokens: int) -> int:
    """A body of token ids has a value for each, and inline media are no measure of their tokens."""
    text_bytes, parts = len(body.raw), 0
    for parts, url in enumerate(_DATA_URL.finditer(body.raw), 1):
        text_bytes -= body.raw.find(b'"', url.end()) - url.end()
        if parts == _MAX_MEDIA:
            break
    return max(body.contents.values, text_bytes // BYTES_PER_TOKEN) + parts * media_tokens
