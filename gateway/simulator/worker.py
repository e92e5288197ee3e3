"""A simulated worker serves a simulated engine over vLLM's HTTP API."""

import asyncio
import time
from array import array
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from budget import InvalidRequestError
from budget.serving import ChatTokenizer
from gateway.simulator.engine import EngineRequest, EngineSpec, SimulatedEngine
from gateway.simulator.replies import EngineMetrics, Reply

_MAX_BODY_BYTES = 64 * 2**20


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _Options(BaseModel):
    """The simulation reads these fields, apart from a chat's prompt."""

    model: str | None = None
    prompt: str | list[int] | None = Field(default=None, min_length=1)
    add_special_tokens: bool = True
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    stream_interval: PositiveInt | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    cache_salt: str | None = None


class SimulatedWorker:
    """A simulated worker's token counts are real, and its text is not.

    `root` tells a gateway where the tokenizer is. `spec` takes the fields of `EngineSpec`.
    """

    def __init__(
        self, tokenizer: ChatTokenizer, *, model: str, root: str, reply_tokens: int = 8, **spec: Any
    ) -> None:
        self.engine = SimulatedEngine(EngineSpec(**spec))
        self._tokenizer, self._model, self._root = tokenizer, model, root
        self._reply_tokens = reply_tokens
        self._metrics = EngineMetrics(self.engine, model)

    def app(self) -> web.Application:
        app = web.Application(client_max_size=_MAX_BODY_BYTES, middlewares=[_errors_as_json])
        app.router.add_get("/health", self._health)
        app.router.add_get("/version", self._version)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_post("/tokenize", self._tokenize)
        app.router.add_post("/v1/chat/completions", self._generate)
        app.router.add_post("/v1/completions", self._generate)
        return app

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response()

    async def _version(self, request: web.Request) -> web.Response:
        return web.json_response({"version": "0.35.0+simulated"})

    async def _models(self, request: web.Request) -> web.Response:
        card = {
            "id": self._model,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "simulated",
            "root": self._root,
            "parent": None,
            "max_model_len": self.engine.spec.window,
        }
        return web.json_response({"object": "list", "data": [card]})

    async def _scrape(self, request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._metrics), content_type="text/plain")

    async def _tokenize(self, request: web.Request) -> web.Response:
        body, options = await self._read(request)
        ids = self._ids(body, options, chat=options.prompt is None)
        window = self.engine.spec.window
        return web.json_response({"count": len(ids), "max_model_len": window, "tokens": list(ids)})

    async def _generate(self, request: web.Request) -> web.StreamResponse:
        body, options = await self._read(request)
        if options.stream_options and not options.stream:
            raise InvalidRequestError("Stream options need `stream` to be true.", "stream_options")
        chat = request.path == "/v1/chat/completions"
        ids = self._ids(body, options, chat=chat)
        tokens = min(self._reply_tokens, self._output_limit(len(ids), options))
        salt = options.cache_salt or ""
        run = self.engine.admit(ids, time.monotonic(), output_tokens=tokens, salt=salt)
        reason = "stop" if tokens == self._reply_tokens else "length"
        reply = Reply(run, self._model, chat=chat, finish_reason=reason)
        try:
            if options.stream:
                return await _stream(request, run, reply, options)
            await asyncio.sleep(run.done_at - time.monotonic())
            return web.json_response(reply.whole())
        finally:
            self.engine.finish(run)

    async def _read(self, request: web.Request) -> tuple[dict[str, Any], _Options]:
        body = msgspec.json.decode(await request.read())
        options = _Options.model_validate(body)
        if options.model and options.model != self._model:
            raise InvalidRequestError(f"The model `{options.model}` does not exist.", "model")
        return body, options

    def _ids(self, body: dict[str, Any], options: _Options, *, chat: bool) -> "array[int]":
        if chat:
            return self._tokenizer.prompt(body).ids
        if isinstance(options.prompt, str):
            return self._tokenizer.encode(options.prompt, options.add_special_tokens)
        if options.prompt is None or not all(0 <= token < 2**32 for token in options.prompt):
            raise InvalidRequestError("The prompt must be a text or a list of ids.", "prompt")
        return array("I", options.prompt)

    def _output_limit(self, prompt_tokens: int, options: _Options) -> int:
        window = self.engine.spec.window
        asked = options.max_completion_tokens or options.max_tokens or window
        limit = f"This model's maximum context length is {window} tokens."
        if asked > window:
            raise InvalidRequestError(f"{limit} The output alone exceeds it.", "max_tokens")
        if prompt_tokens >= window:
            raise InvalidRequestError(f"{limit} The prompt leaves no room.", "input_tokens")
        return min(asked, window - prompt_tokens)


async def _stream(
    request: web.Request, run: EngineRequest, reply: Reply, options: _Options
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
    await response.prepare(request)
    sent, opening = 0, reply.opening()
    # As in vLLM, the first token goes by itself, whatever the interval.
    for due in (*range(1, run.output_tokens, options.stream_interval or 1), run.output_tokens):
        await asyncio.sleep(run.first_token_at + (due - 1) * run.token_seconds - time.monotonic())
        await response.write(opening + reply.tokens(due - sent, last=due == run.output_tokens))
        sent, opening = due, b""
    usage = bool(options.stream_options and options.stream_options.include_usage)
    await response.write_eof(reply.closing(usage=usage))
    return response


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InvalidRequestError as error:
        message, param = str(error), error.param
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, ValidationError) as error:
        message, param = str(error), None
    status, kind = (404, "NotFoundError") if param == "model" else (400, "BadRequestError")
    body = {"message": message, "type": kind, "param": param, "code": status}
    return web.json_response({"error": body}, status=status)


@asynccontextmanager
async def serving(workers: Iterable[SimulatedWorker]) -> AsyncIterator[list[str]]:
    """Serve each worker on a free loopback port, and yield their URLs in order."""
    async with AsyncExitStack() as stack:
        urls = []
        for worker in workers:
            runner = web.AppRunner(
                worker.app(), access_log=None, handler_cancellation=True, shutdown_timeout=0.1
            )
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            urls.append(f"http://127.0.0.1:{runner.addresses[0][1]}")
        yield urls
