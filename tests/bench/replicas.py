"""Measures what shared state costs: python -m tests.bench.replicas --help"""

import argparse
import asyncio
import tempfile
import time
from itertools import cycle
from pathlib import Path
from statistics import median, quantiles

import psutil
import uvloop

from gateway.models.tokenizers import Tokenizers
from tests.gateway.diagnostics.traffic import scripts
from tests.real.replicas import Store, acquainted, processes, serve_through_faults
from tests.support.rig import Rig
from tests.support.stub_worker import DONE, delta, event, open_stream

WINDOW, AGENTS, TURNS = 131_072, 32, 30


def streamer(events):
    async def reply(request):
        stream = await open_stream(request)
        for _ in range(events):
            await asyncio.sleep(0.005)
            await stream.write(delta("word"))
        usage = {"prompt_tokens": len(await request.read()) // 4, "completion_tokens": events}
        await stream.write(delta("", "stop") + event({"choices": [], "usage": usage}) + DONE)
        return stream

    return reply


def cpu_seconds(pids):
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


async def play(clients, agents):
    """Each agent's turns go through the replicas in turn. Return the prompts' tokens."""
    tokens = []

    async def agent(number, bodies):
        first = number % len(clients)
        for client, body in zip(cycle(clients[first:] + clients[:first]), bodies):
            reply = await client.post({**body, "stream": True})
            assert reply.status == 200, reply.raw
            tokens.append(int(reply.headers["x-warmgate-prompt-tokens"]))

    await asyncio.gather(*(agent(*numbered) for numbered in enumerate(agents)))
    return tokens


async def cost(rig, store, folder, args):
    workers = [await rig.stub(window=WINDOW) for _ in range(4)]
    for worker in workers:
        worker.reply = streamer(args.events)
    groups = {
        name: await processes(rig, args.replicas, folder / f"{name}.yaml", workers, **settings)
        for name, settings in (("apart", {}), ("sharing", {"shared_state": store.settings}))
    }
    await acquainted(*groups["sharing"][1])
    spent, raw = {name: [] for name in groups}, rig.enter_context(store.client())
    for seed in range(args.rounds + 1):
        agents = scripts(AGENTS, turns=TURNS, seed=seed)
        for name, (gateways, clients) in groups.items():
            pids = [gateway.process.pid for gateway in gateways]
            raw.config_resetstat()
            before, stored = cpu_seconds(pids), cpu_seconds([store.process.pid])
            started_at = time.monotonic()
            tokens = await play(clients, agents)
            seconds = time.monotonic() - started_at
            spent[name].append(1000 * (cpu_seconds(pids) - before) / len(tokens))
            for worker in workers:
                worker.received.clear()
    apart, sharing = (times[1:] for times in spent.values())  # the first round warms up
    added = sorted(s / a - 1 for a, s in zip(apart, sharing, strict=True))
    info, requests = raw.info("all"), len(tokens)
    print(f"{args.replicas} replicas, {requests / seconds:.0f} requests a second,", end=" ")
    print(f"{sum(tokens) // requests} tokens each")
    print(f"CPU a request: {median(apart):.2f} ms apart, {median(sharing):.2f} ms sharing,", end="")
    print(f" {median(added):+.1%} ({added[0]:+.1%} to {added[-1]:+.1%})")
    print(f"Valkey: {info['cmdstat_publish']['calls'] / seconds:.0f} messages a second,", end=" ")
    print(f"{info['total_net_input_bytes'] // requests} bytes in a request,", end=" ")
    print(f"{info['total_net_output_bytes'] // requests} out,", end=" ")
    print(f"{(cpu_seconds([store.process.pid]) - stored) / seconds:.1%} of a core,", end=" ")
    print(f"peak memory {info['used_memory_peak_human']}")


async def faults(rig, store, folder, args):
    workers, path = [await rig.stub()], folder / "warmgate.yaml"
    gateways, clients = await processes(rig, 4, path, workers, shared_state=store.settings)
    await acquainted(*clients)
    for name, sent in (await serve_through_faults(store, gateways, clients, args.seconds)).items():
        failed, cuts = sum(s != 200 for s, _ in sent), quantiles([1000 * t for _, t in sent], n=100)
        print(f"{name:<16} {len(sent)} sent, {failed} failed,", end=" ")
        print(f"p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms")


async def main():
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("what", choices=("cost", "faults"))
    parser.add_argument("--replicas", type=int, default=2, help="for cost")
    parser.add_argument("--rounds", type=int, default=5, help="for cost")
    parser.add_argument("--events", type=int, default=20, help="of each reply, for cost")
    parser.add_argument("--seconds", type=float, default=10, help="of each fault")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
        async with Rig(Tokenizers()) as rig:
            await (cost if args.what == "cost" else faults)(rig, store, Path(folder), args)


if __name__ == "__main__":
    uvloop.run(main())
