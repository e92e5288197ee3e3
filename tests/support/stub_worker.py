"""A worker on a real socket whose every reply a test can script."""

import asyncio
import json
from dataclasses import dataclass

from aiohttp import web

from tests.support.models import model_folder

DONE = b"data: [DONE]\n\n"
USAGE = {
    "prompt_tokens": 40,
    "completion_tokens": 2,
    "prompt_tokens_details": {"cached_tokens": 16},
}


def event(payload):
    return f"data: {json.dumps(payload, ensure_ascii=False)}\n\n".encode()


def delta(text, finish_reason=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return event({"choices": [choice]})


async def open_stream(request):
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await stream.prepare(request)
    return stream


async def answer(request):
    body = await request.json()
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", "content": "ok"}}
        return web.json_response({"choices": [choice], "usage": USAGE})
    stream = await open_stream(request)
    await stream.write(delta("ok", "stop"))
    if (body.get("stream_options") or {}).get("include_usage"):
        await stream.write(event({"choices": [], "usage": USAGE}))
    await stream.write(DONE)
    return stream


async def hang(request):
    await asyncio.Event().wait()


async def drop(request):
    request.transport.abort()
    await hang(request)


async def break_midway(request):
    await (await open_stream(request)).write(delta("ok"))
    await asyncio.sleep(0.1)
    await drop(request)


def refuse(status, message="no"):
    async def reply(request):
        return web.json_response({"error": {"message": message, "code": status}}, status=status)

    return reply


@dataclass
class Received:
    path: str
    raw: bytes
    headers: dict
    peer_port: int

    @property
    def body(self):
        return json.loads(self.raw)


class StubWorker:
    """Set `reply` to an aiohttp handler. `metrics` is the text of `/metrics`, or None for a 404."""

    def __init__(self, model="stub", window=2048, root=None, key=None, tls=None):
        self.cards = [{"id": model, "root": root or model_folder(), "max_model_len": window}]
        self.reply = answer
        self.metrics = None
        self.version = "0.35.0"
        self.health = 200
        self.received = []
        self.open_requests = 0
        self.port = 0
        self._key, self._tls = key, tls
        self._runner = None

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    async def start(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        site = web.TCPSite(
            self._runner, "127.0.0.1", self.port, backlog=4096, ssl_context=self._tls
        )
        await site.start()
        self.port = self._runner.addresses[0][1]
        return self

    async def stop(self):
        if runner := self._runner:
            self._runner = None
            await runner.cleanup()

    async def _handle(self, request):
        guarded = self._key and request.path.startswith("/v1")
        if guarded and request.headers.get("Authorization") != f"Bearer {self._key}":
            return await refuse(401)(request)
        match request.path:
            case "/health":
                return web.Response(status=self.health)
            case "/v1/models":
                return web.json_response({"data": self.cards})
            case "/version":
                return web.json_response(
                    {"version": self.version}, status=200 if self.version else 404
                )
            case "/metrics" if self.metrics is not None:
                return web.Response(text=self.metrics)
            case "/metrics" | "/kv_event_sources" | "/tokenize" | "/v1/chat/completions/render":
                return web.Response(status=404)
        peer_port = request.transport.get_extra_info("peername")[1]
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.received.append(Received(request.path, await request.read(), headers, peer_port))
        self.open_requests += 1
        try:
            return await self.reply(request)
        finally:
            self.open_requests -= 1
