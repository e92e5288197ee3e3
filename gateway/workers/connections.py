"""All of the gateway's HTTP calls to workers go through these connections."""

import io
from collections.abc import Mapping
from typing import Any

import aiohttp

from gateway.config import Config
from gateway.config.tls import client_context

# vLLM closes an idle connection after 5 s. Ours must expire first, or a request meets a dead one.
IDLE_SECONDS = 4
ONE_WRITE_BYTES = 2**20  # a larger body goes in pieces, so that it does not hold up the loop
PROBE_SECONDS = 5
CONNECT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


def _session(**pooling: Any) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, **pooling),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Accept-Encoding": "identity"},
    )


class Access:
    """Access is the key, TLS context and timeout for calls. A config reload replaces it."""

    def __init__(self, config: Config) -> None:
        key = config.worker_key
        self.headers = {"authorization": f"Bearer {key.value}"} if key else {}
        self.tls = client_context(config.worker_tls)
        self.timeout = aiohttp.ClientTimeout(connect=config.timeouts.connect_seconds)


class Connections:
    """All workers share the connection pools. Probes have their own."""

    def __init__(self, config: Config) -> None:
        self.access = Access(config)
        self._pooled = _session(keepalive_timeout=IDLE_SECONDS)
        self._fresh = _session(force_close=True)
        self._probes = _session(keepalive_timeout=IDLE_SECONDS)

    async def send(
        self,
        url: str,
        body: bytes,
        headers: Mapping[str, str],
        *,
        fresh: bool = False,
        method: str = "POST",
    ) -> aiohttp.ClientResponse:
        """Send a request and return once the headers arrive. The caller releases the reply."""
        session = self._fresh if fresh else self._pooled
        return await session.request(
            method,
            url,
            data=body if len(body) <= ONE_WRITE_BYTES else io.BytesIO(body),
            headers={"Content-Type": "application/json", **headers, **self.access.headers},
            timeout=self.access.timeout,
            ssl=self.access.tls,
            allow_redirects=False,
        )

    async def probe(self, url: str) -> bytes:
        return await self._call("GET", url, None, PROBE_SECONDS)

    async def post(self, url: str, body: bytes, seconds: float) -> bytes:
        """Post the gateway's own request. Raise aiohttp.ClientError or TimeoutError."""
        return await self._call("POST", url, body, seconds)

    async def _call(self, method: str, url: str, body: bytes | None, seconds: float) -> bytes:
        async with self._probes.request(
            method,
            url,
            data=body and io.BytesIO(body),
            headers={"Content-Type": "application/json", **self.access.headers},
            timeout=aiohttp.ClientTimeout(total=seconds),
            ssl=self.access.tls,
            allow_redirects=False,
            raise_for_status=True,
        ) as reply:
            return await reply.read()

    async def close(self) -> None:
        for session in (self._pooled, self._fresh, self._probes):
            await session.close()


def describe_failure(error: Exception) -> str:
    """Describe a failed call safely. aiohttp's own messages can quote headers, and so keys."""
    if isinstance(error, aiohttp.ClientResponseError):
        return f"{error.request_info.url.path} answered {error.status}"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, CONNECT_ERRORS):
        return "cannot connect"
    if isinstance(error, TimeoutError):
        return "timed out"
    return "the connection broke"
