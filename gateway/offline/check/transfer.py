"""A transfer check moves one short prompt's KV cache from a prefiller to a decoder."""

import json
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice

import aiohttp
import msgspec
from yarl import URL

from gateway.offline.check.finding import Finding, failed, ok, warning
from gateway.offline.check.worker import GENERATE_SECONDS
from gateway.protocols.protocol import Fields
from gateway.protocols.transfer import prefill_fields, read_transfer
from gateway.workers.connections import Connections, describe_failure

_PATH = "/v1/completions"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ENGINE_METRIC = b"vllm:num_requests_running"
_TRANSFERS = re.compile(rb"^vllm:nixl_bytes_transferred_count\{.*\} ([\d.e+]+)$", re.MULTILINE)
_PRODUCER = {"kv_connector": "NixlConnector", "kv_role": "kv_producer"}
_CONSUMER = {**_PRODUCER, "kv_role": "kv_consumer", "kv_load_failure_policy": "recompute"}


@dataclass(frozen=True)
class TransferCheck:
    model: str
    prefiller: str
    decoder: str
    connections: Connections

    async def run(self) -> Finding:
        try:
            return await self._transfer()
        except (aiohttp.ClientError, TimeoutError) as error:
            return failed(f"{self._route} failed: {describe_failure(error)}")

    @property
    def _route(self) -> str:
        return f"a KV transfer from {self.prefiller} to {self.decoder}"

    async def _transfer(self) -> Finding:
        # No worker may have the prompt cached, or the decoder would have nothing to pull.
        fields = {"model": self.model, "prompt": secrets.token_hex(16), "max_tokens": 1}
        page = await self._decoder_metrics()
        if _ENGINE_METRIC in page and not _TRANSFERS.search(page):
            return failed(f"{self.decoder} pulls no KV cache; give it {_flag(_CONSUMER)}")
        transfer = read_transfer(await self._post(self.prefiller, prefill_fields(_PATH, fields)))
        if not transfer:
            return failed(f"{self.prefiller} offers no KV cache; give it {_flag(_PRODUCER)}")
        is_local = URL(self.prefiller).host in (*_LOOPBACK, URL(self.decoder).host)
        if transfer.get("remote_host") in _LOOPBACK and not is_local:
            return failed(
                f"{self.prefiller} offers its KV cache on loopback only; "
                "set VLLM_NIXL_SIDE_CHANNEL_HOST to its own address"
            )
        await self._post(self.decoder, {**fields, "kv_transfer_params": transfer})
        if _ENGINE_METRIC not in page:
            return warning(f"{self._route} is unconfirmed; leave out --disable-log-stats")
        if _transfers(await self._decoder_metrics()) > _transfers(page):
            return ok(f"{self._route} works")
        address = f"{transfer.get('remote_host')}:{transfer.get('remote_port')}"
        return failed(f"{self._route} moved nothing; the decoder must reach {address} and UCX")

    async def _post(self, url: str, fields: Fields) -> bytes:
        body = msgspec.json.encode(fields)
        return await self.connections.post(url + _PATH, body, GENERATE_SECONDS)

    async def _decoder_metrics(self) -> bytes:
        with suppress(aiohttp.ClientResponseError):
            return await self.connections.probe(f"{self.decoder}/metrics")
        return b""


async def check_transfers(
    model: str, prefillers: Sequence[str], decoders: Sequence[str], connections: Connections
) -> list[Finding]:
    """Try enough pairs for every worker to be in one."""
    if not decoders:
        return [failed("it has only prefill workers; give --worker for one that decodes")]
    pairs = islice(zip(cycle(prefillers), cycle(decoders)), max(len(prefillers), len(decoders)))
    findings = [await TransferCheck(model, *pair, connections).run() for pair in pairs]
    return list(dict.fromkeys(findings))


def _transfers(page: bytes) -> float:
    return sum(map(float, _TRANSFERS.findall(page)))


def _flag(config: dict[str, str]) -> str:
    return f"--kv-transfer-config '{json.dumps(config)}'"
