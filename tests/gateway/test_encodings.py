"""Compressed request bodies."""

import gzip
import json
import zlib

import pytest

from gateway.request.encoding import zstd
from tests.support.rig import CHAT, ask

BODY = json.dumps(ask("word " * 200)).encode()
ENCODERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}


def streamed_zstd(data):
    """A frame that does not state its size, as a streaming encoder writes."""
    encoder = zstd.ZstdCompressor()
    return encoder.compress(data) + encoder.flush()


async def test_the_worker_gets_the_plain_body(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    bodies = [
        *((name, encode(BODY)) for name, encode in ENCODERS.items()),
        ("ZSTD", streamed_zstd(BODY)),
        ("zstd", zstd.compress(BODY[:50]) + zstd.compress(BODY[50:])),
        ("gzip", gzip.compress(BODY[:50]) + gzip.compress(BODY[50:])),
        ("deflate", zlib.compress(BODY, wbits=-zlib.MAX_WBITS)),
        ("identity", BODY),
    ]
    for name, body in bodies:
        assert (await gateway.post(body, headers={"Content-Encoding": name})).status == 200
        assert worker.received[-1].raw == BODY
        assert "content-encoding" not in worker.received[-1].headers


@pytest.mark.parametrize("name", ENCODERS)
async def test_a_damaged_or_oversized_body_names_its_fault(rig, name):
    gateway = await rig.gateway(await rig.stub(), limits={"max_body_bytes": 5000})
    whole, headers = ENCODERS[name](BODY), {"Content-Encoding": name}
    for body in (BODY, whole[:-5], whole[:3]):
        reply = await gateway.post(body, headers=headers)
        assert reply.status == 400
        assert f"not whole {name} data" in reply.error["message"]
    reply = await gateway.post(ENCODERS[name](BODY + b" " * 10**6), headers=headers)
    assert (reply.status, reply.error["code"]) == (413, "body_too_large")


@pytest.mark.parametrize("path", [CHAT, "/v1/messages", "/v1/responses", "/v1/budget"])
async def test_an_unknown_encoding_is_a_415_that_lists_the_known_ones(rig, path):
    gateway = await rig.gateway(await rig.stub())
    for name in ("br", "compress", "gzip, zstd"):
        reply = await gateway.post(BODY, path, {"Content-Encoding": name})
        assert reply.status == 415
        assert f"'{name}' is not supported. Use gzip, deflate or zstd" in reply.error["message"]
