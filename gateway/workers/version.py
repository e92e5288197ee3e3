"""A worker's `GET /version` gives its vLLM release, and so the features that it lacks."""

import re
from dataclasses import dataclass

import aiohttp
import msgspec

from gateway.workers.connections import Connections

Release = tuple[int, int]

OLDEST_SUPPORTED = (0, 26)
SALTS_GENERATION, SALTS_POOLING, SALTS_MESSAGES = (0, 11), (0, 26), (0, 29)
"""From these releases on, each kind of route is known to read `cache_salt`."""
_FEATURES = (
    (SALTS_GENERATION, "cache_salt on chat, completions and Responses"),
    ((0, 15), "routing to a data-parallel rank"),
    (OLDEST_SUPPORTED, "KV events in the format that the gateway reads"),
    (SALTS_POOLING, "cache_salt on embeddings, rerank and score"),
    (SALTS_MESSAGES, "cache_salt on Messages"),
    ((0, 31), "discovery of its KV event ports"),
    ((0, 35), "routing Responses to a data-parallel rank"),
)
# A build from a clone without tags calls itself 0.1.devN, whatever its age.
_RELEASE = re.compile(r"(?!0\.[01]\.)(\d{1,4})\.(\d{1,4})\.[\w.+-]{1,60}", re.ASCII)


class _Reply(msgspec.Struct):
    version: str


@dataclass(frozen=True, slots=True)
class Version:
    """A worker that names no release counts as the oldest that is supported."""

    text: str | None = None
    release: Release = OLDEST_SUPPORTED

    @property
    def lacks(self) -> list[str]:
        return [f"{what} ({dotted(since)})" for since, what in _FEATURES if self.release < since]

    @property
    def warning(self) -> str | None:
        """Describe a worker that some requests with a cache salt cannot be sent to."""
        if self.release >= SALTS_MESSAGES:
            return None
        oldest, name = dotted(OLDEST_SUPPORTED), f"runs vLLM {self.text}"
        if not self.text:
            name = f"names no release at /version, so it counts as vLLM {oldest}"
        elif self.release < OLDEST_SUPPORTED:
            name += f", and the oldest supported is {oldest}"
        lacks = "; ".join(self.lacks)
        return f"{name}. It gets no request whose cache_salt it would ignore. It lacks {lacks}"


def dotted(release: Release) -> str:
    return ".".join(map(str, release))


async def fetch_version(connections: Connections, url: str) -> Version | None:
    try:
        text = msgspec.json.decode(await connections.probe(f"{url}/version"), type=_Reply).version
    except (aiohttp.ClientError, TimeoutError, ValueError):
        return None
    found = _RELEASE.fullmatch(text)
    return Version(text, (int(found[1]), int(found[2]))) if found else Version()
