"""A DNS name can list workers, as with a headless Service, Consul or Compose."""

import asyncio
import socket
from collections.abc import AsyncGenerator

from yarl import URL

from gateway.workers.discovery.source import DiscoveryError, Urls

_NO_ADDRESS = (socket.EAI_NONAME, socket.EAI_NODATA)


class DnsName:
    def __init__(self, url: str, refresh_seconds: float) -> None:
        self.name = url
        self._url = URL(url)
        self._refresh_seconds = refresh_seconds

    async def follow(self) -> AsyncGenerator[Urls]:
        while True:
            yield frozenset(str(self._url.with_host(host)) for host in await self._addresses())
            await asyncio.sleep(self._refresh_seconds)

    async def _addresses(self) -> list[str]:
        loop = asyncio.get_running_loop()
        try:
            found = await loop.getaddrinfo(self._url.raw_host, None, type=socket.SOCK_STREAM)
        except OSError as error:
            if error.errno in _NO_ADDRESS:  # how a pool that is scaled to zero looks
                return []
            raise DiscoveryError(f"cannot resolve it: {error.strerror}") from None
        # A dual-stack worker would otherwise count as two, with its cache counted twice.
        ipv4 = [entry for entry in found if entry[0] == socket.AF_INET]
        return [str(entry[4][0]) for entry in ipv4 or found]
