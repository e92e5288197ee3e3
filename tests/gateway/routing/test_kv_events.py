"""KV events in vLLM's format, over real ZMQ sockets."""

import asyncio
import json
from array import array

import msgspec
import pytest
import zmq
import zmq.asyncio
from aiohttp import web

from gateway.config.kv_events import KvEventsConfig, Source
from gateway.workers.kv_events.sources import find_sources
from gateway.workers.kv_events.subscriber import Subscriber
from router import cache_scope, kv_events
from tests.router.prompts import pool, prompt, serve, text
from tests.support.rig import ask, until
from tests.support.stub_worker import StubWorker

BLOCK = 32
STORY = [token % 30_000 for token in text("story", 20 * BLOCK)]
CLEARED = {"type": "AllBlocksCleared"}


def stored(start, end, ids=STORY, **fields):
    return {
        "type": "BlockStored",
        "block_hashes": list(range(start + 1, end + 1)),
        "parent_block_hash": start or None,
        "token_ids": ids[start * BLOCK : end * BLOCK],
        "block_size": BLOCK,
        "medium": "GPU",
        "group_idx": 0,
        "kv_cache_spec_kind": "full_attention",
        **fields,
    }


def removed(start, end, **fields):
    hashes = list(range(start + 1, end + 1))
    return {"type": "BlockRemoved", "block_hashes": hashes, "medium": "GPU", **fields}


class Publisher:
    def __init__(self):
        context = zmq.asyncio.Context.instance()
        self.live, self.replay = context.socket(zmq.XPUB), context.socket(zmq.ROUTER)
        self.live.xpub_verbose = 1
        self.ports = [s.bind_to_random_port("tcp://127.0.0.1") for s in (self.live, self.replay)]
        self.endpoint, self.replay_endpoint = (f"tcp://127.0.0.1:{port}" for port in self.ports)
        self.history = []

    async def subscribed(self):
        while await asyncio.wait_for(self.live.recv(), 20) != b"\x01":
            pass

    async def send(self, *events, lost=False, payload=None):
        payload = payload or msgspec.msgpack.encode([0.0, events, 0])
        self.history.append([b"", len(self.history).to_bytes(8), payload])
        if not lost:
            await self.live.send_multipart(self.history[-1])

    async def serve_replays(self):
        while True:
            client, _, start = await self.replay.recv_multipart()
            for frames in [*self.history[int.from_bytes(start) :], [b"", b"\xff" * 8, b""]]:
                await self.replay.send_multipart([client, b"", *frames])


@pytest.fixture
async def start():
    tasks = []
    yield lambda work: tasks.append(asyncio.create_task(work))
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.fixture
async def publisher(start):
    publisher = Publisher()
    start(publisher.serve_replays())
    yield publisher
    publisher.live.close(0)
    publisher.replay.close(0)


def story(scope=None):
    return prompt(array("I", [*STORY, 1]), scope=scope or cache_scope())


@pytest.fixture
def handled():
    """The types of the events that have reached the router."""
    return []


@pytest.fixture
def follow(start, publisher, handled):
    """Returns a router with one worker, and a wait until it expects so many blocks of the story."""

    async def following(replay=True):
        router = pool(workers=1, block_tokens=BLOCK)
        (handler,) = router.kv_event_handlers("w0")

        def handle(event):
            handler(event)
            handled.append(type(event))

        def predicted_tokens(**how):
            return serve(router, story(**how), served=False).predicted_cached_tokens

        replay_endpoint = publisher.replay_endpoint if replay else None
        source = Source(endpoint=publisher.endpoint, replay_endpoint=replay_endpoint)
        start(Subscriber(source, handle).run())
        await publisher.subscribed()
        return router, lambda n, **how: until(lambda: predicted_tokens(**how) == n * BLOCK)

    return following


async def test_stores_removals_and_a_clear_are_followed(publisher, follow):
    _, expects = await follow()
    await publisher.send(stored(0, 5), stored(5, 9))
    await expects(9)
    await publisher.send(removed(7, 9), {"type": "SomethingNew"})
    await expects(7)
    await publisher.send(CLEARED)
    await expects(0)


async def test_a_block_with_two_copies_stays_until_both_are_removed(publisher, follow):
    _, expects = await follow()
    await publisher.send(stored(0, 5), stored(4, 5), removed(4, 5))
    await expects(5)
    await publisher.send(removed(4, 5))
    await expects(4)


async def test_history_and_gaps_are_replayed(publisher, follow):
    await publisher.send(stored(0, 3))
    _, expects = await follow()
    await expects(3)
    await publisher.send(stored(3, 6), lost=True)
    await publisher.send(stored(6, 7))
    await expects(7)


async def test_after_a_gap_that_cannot_be_replayed_no_removed_block_is_trusted(publisher, follow):
    _, expects = await follow(replay=False)
    await publisher.send(stored(0, 9))
    await expects(9)
    await publisher.send(removed(0, 9), lost=True)
    await publisher.send()
    await expects(0)


async def test_a_sequence_that_starts_again_is_a_new_process(publisher, follow):
    _, expects = await follow(replay=False)
    await publisher.send(stored(0, 9))
    await expects(9)
    publisher.history.clear()
    await publisher.send(stored(0, 2))
    await expects(2)


async def test_blocks_from_before_the_subscription_are_placed_by_a_request(
    publisher, follow, handled
):
    await publisher.send(stored(0, 6))
    router, expects = await follow(replay=False)
    lease = router.route(story(), 0)
    await publisher.send(stored(6, 20))
    await until(lambda: kv_events.BlockStored in handled)
    lease.release(0, served=False)
    await expects(20)


async def test_offloaded_blocks_hit_until_both_tiers_have_dropped_them(publisher, follow):
    _, expects = await follow()
    without_ids = stored(0, 6, medium="CPU", token_ids=[], block_size=0)
    await publisher.send(stored(0, 9), without_ids, removed(0, 9))
    await expects(6)
    await publisher.send(removed(4, 6, medium="CPU"))
    await expects(4)


async def test_salts_and_adapters_keep_their_blocks_apart(publisher, follow):
    _, expects = await follow()
    await publisher.send(stored(0, 2, lora_name="sql", extra_keys=[["sql", "acme"], ["sql"]]))
    await expects(2, scope=cache_scope("sql", "acme"))
    await expects(0, scope=cache_scope("sql"))
    await expects(0)


async def test_a_sliding_window_that_drops_its_blocks_is_not_an_eviction(publisher, follow):
    _, expects = await follow()
    window = {"group_idx": 1, "kv_cache_spec_kind": "sliding_window"}
    await publisher.send(stored(0, 9, **window), stored(0, 5), removed(0, 4, group_idx=1))
    await expects(5)


async def test_a_payload_that_is_no_batch_does_not_end_the_subscription(publisher, follow):
    _, expects = await follow(replay=False)
    await publisher.send(payload=b"\xc1 not msgpack")
    await publisher.send(stored(0, 1, ids=[-1] * BLOCK))
    await publisher.send(stored(0, 2))
    await expects(2)


class PublishingWorker(StubWorker):
    sources = None

    async def _handle(self, request):
        if request.path == "/kv_event_sources" and self.sources:
            return web.json_response(self.sources)
        return await super()._handle(request)


@pytest.mark.parametrize("configured", [False, True])
async def test_a_prompt_goes_to_the_worker_that_announced_it(rig, publisher, configured):
    holder = await PublishingWorker().start()
    rig.push_async_callback(holder.stop)
    settings = {"sources": {holder.url: [{"endpoint": publisher.endpoint}]}} if configured else {}
    if not configured:
        holder.sources = {"0": {"endpoint": f"tcp://*:{publisher.ports[0]}"}}
    gateway = await rig.gateway(holder, await rig.stub(), await rig.stub(), kv_events=settings)
    await publisher.subscribed()
    bodies = [ask(f"Question {number}. " + "Tell me more. " * 80) for number in range(6)]
    tokenizer = await rig.tokenizer()
    await publisher.send(
        *(
            stored(0, 10, list(tokenizer.prompt(body).ids), block_hashes=list(range(n, 100, 10)))
            for n, body in enumerate(bodies)
        )
    )
    await gateway.until_metric("worker_kv_events", 1)
    for body in bodies:
        assert (await gateway.post(body)).headers["x-warmgate-worker"] == holder.url
    await gateway.until_metric("predicted_cached_tokens_total", 6 * 10 * BLOCK)


async def test_a_worker_cannot_point_the_gateway_at_another_host_or_a_local_file():
    class Page:
        async def probe(self, url):
            listed = {"1": {"endpoint": "ipc:///run/other"}, "0": {"endpoint": "tcp://other:5557"}}
            return json.dumps(listed).encode()

    found = await find_sources("http://gpu.example:8000", KvEventsConfig(), Page())
    assert found == [Source(endpoint="tcp://gpu.example:5557"), None]
