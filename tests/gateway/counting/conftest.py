import pytest
from aiohttp import web

from budget.counting import ChatTokenizer
from gateway.protocols.messages.read import read_messages
from gateway.simulator.worker import SimulatedWorker, serving
from tests.support.models import model_folder, template_path


class Renders:
    """A worker's way of counting, which a test can swap as a restart with other flags would."""

    def __init__(self, tokenizer):
        self.tokenizer = tokenizer

    def __getattr__(self, name):
        return getattr(self.tokenizer, name)


class Worker(SimulatedWorker):
    """Records what `/tokenize` is sent. `intercept` may answer in its place."""

    merges_inline_system = None
    """With None, the worker has no `count_tokens` route."""

    def __init__(self, tokenizer, root, **spec):
        self.renders, self.tokenized, self.intercept = Renders(tokenizer), [], lambda body: None
        quick = {"prefill_tokens_per_second": 1e9, "output_token_seconds": 0}
        super().__init__(self.renders, model="simulated", root=root, **quick, **spec)

    def app(self):
        @web.middleware
        async def record(request, handler):
            if request.path == "/tokenize":
                self.tokenized.append(await request.json())
                if (reply := self.intercept(self.tokenized[-1])) is not None:
                    return reply
            return await handler(request)

        app = super().app()
        app.middlewares.append(record)
        app.router.add_post("/v1/messages/count_tokens", self._count_tokens)
        return app

    async def _count_tokens(self, request):
        if self.merges_inline_system is None:
            raise web.HTTPNotFound
        body = await request.json()
        chat = read_messages(body, merge_system=self.merges_inline_system, effort=None).request
        return web.json_response({"input_tokens": self.renders.prompt(chat).tokens})


@pytest.fixture
def start(rig):
    """Starts workers that count with `tokenizer`, whatever their `root` holds."""

    async def start(tokenizer, count=1, root=None, **spec):
        workers = [Worker(tokenizer, root or model_folder(), **spec) for _ in range(count)]
        urls = await rig.enter_async_context(serving(workers))
        for worker, url in zip(workers, urls, strict=True):
            worker.url = url
        return workers

    return start


@pytest.fixture(scope="package")
def other():
    """The usual vocabulary under another family's template."""
    return ChatTokenizer.load(model_folder(), chat_template=template_path("qwen3").read_text())
