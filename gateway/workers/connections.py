"""All of the gateway's HTTP calls to workers go through these connections."""

import io
from collections.abc import Mapping

import aiohttp
from yarl import URL

from gateway.config import Config
from gateway.config.tls import client_context
from gateway.workers.http import IDLE_SECONDS, ONE_WRITE_BYTES, Connection, Pool, TransportError

PROBE_SECONDS = 5
CONNECT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


class Access:
    """Access is the key, TLS context and timeout for calls. A config reload replaces it."""

    def __init__(self, config: Config) -> None:
        key = config.worker_key
        self.headers = {"authorization": f"Bearer {key.value}"} if key else {}
        self.tls = client_context(config.worker_tls)
        self.timeout = aiohttp.ClientTimeout(connect=config.timeouts.connect_seconds)


class Connections:
    """All workers share three pools: for relayed requests, for probes and for other calls."""

    def __init__(self, config: Config) -> None:
        self.access = Access(config)
        self._relayed = Pool()
        self._pooled = _session()
        self._probes = _session()

    async def connect(self, url: URL, *, fresh: bool) -> Connection:
        """Return a connection for one relayed request, or raise TransportError."""
        access = self.access
        return await self._relayed.connect(url, access.tls, access.timeout.connect, fresh=fresh)

    def headers(self, given: Mapping[str, str]) -> dict[str, str]:
        fixed = {"content-type": "application/json", "accept-encoding": "identity"}
        return {**fixed, **given, **self.access.headers}

    async def send(
        self, url: str, body: bytes, headers: Mapping[str, str], *, method: str = "POST"
    ) -> aiohttp.ClientResponse:
        """Send a request and return once the headers arrive. The caller releases the reply."""
        return await self._pooled.request(
            method,
            url,
            data=body if len(body) <= ONE_WRITE_BYTES else io.BytesIO(body),
            headers=self.headers(headers),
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
            headers=self.headers({}),
            timeout=aiohttp.ClientTimeout(total=seconds),
            ssl=self.access.tls,
            allow_redirects=False,
            raise_for_status=True,
        ) as reply:
            return await reply.read()

    async def close(self) -> None:
        self._relayed.close()
        for session in (self._pooled, self._probes):
            await session.close()


def describe_failure(error: Exception) -> str:
    """Describe a failed call safely. aiohttp's own messages can quote headers, and so keys."""
    if isinstance(error, TransportError):
        return str(error)
    if isinstance(error, aiohttp.ClientResponseError):
        return f"{error.request_info.url.path} answered {error.status}"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, CONNECT_ERRORS):
        return "cannot connect"
    if isinstance(error, TimeoutError):
        return "timed out"
    return "the connection broke"
