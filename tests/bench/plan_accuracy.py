"""Compares what `warmgate plan` predicts with a live run on two real CPU engines, at two loads.

python -m tests.bench.plan_accuracy [--seconds N] [--seed N]

It measures one engine as `--worker` does, plays the plan's own schedule through a real gateway,
and then simulates as many requests as the live run sent. It needs two idle cores.
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import fmean

from gateway.cli.simulation import worker_model
from gateway.models.tokenizers import Tokenizers
from gateway.offline.plan.load import Load, Schedule
from gateway.offline.plan.planner import Planner
from gateway.offline.plan.scripts import scripts_of
from gateway.offline.plan.trials import Target
from gateway.offline.preparation import Preparation
from gateway.offline.setups import load_setups
from gateway.offline.traffic import read_traffic
from tests.gateway.diagnostics.traffic import write_lines
from tests.real.vllm import engines
from tests.support.models import SMOLLM2
from tests.support.rig import Rig

WORKERS, PAUSE_SECONDS = 2, 3
LOADS = (Load(concurrency=4), Load(concurrency=12))
"""The first fits the caches. The second overfills them, and keeps the engines busy."""
FLAGS = ("--max-model-len", "2048", "--max-num-seqs", "64", "--kv-cache-memory-bytes", "190000000")
TEXT = "the order was sent to a new address and never came so we paid for it again"


def chats(seed):
    """Yield chats of three to eight turns that share a system prompt, and have short replies."""
    dice = Random(seed)

    def say(role, least, most):
        words = dice.choices(TEXT.split(), k=dice.randint(least, most))
        return {"role": role, "content": " ".join(words)}

    system = say("system", 150, 150)
    for _ in range(200):
        turns = [(say("user", 20, 200), say("assistant", 2, 8)) for _ in range(dice.randint(3, 8))]
        yield {"messages": [system, *(message for turn in turns for message in turn)]}


async def live(urls, traffic, scripts, schedule, seconds):
    """Return each request's prompt tokens, cached tokens and wait, in the order of sending."""
    results = []
    async with Rig(Tokenizers()) as rig:
        gateway = await rig.gateway(*urls, health_check_seconds=1)
        ends_at = time.monotonic() + seconds

        async def client(start_at, plays):
            await asyncio.sleep(start_at)
            for index, copy in plays:
                assert not copy, "the run is longer than the traffic"
                requests = traffic.conversations[index]
                for request, turn in zip(requests, scripts[index].turns, strict=True):
                    if time.monotonic() + turn.pause_seconds > ends_at:
                        return
                    await asyncio.sleep(turn.pause_seconds)
                    results.append(await send(gateway, request.request, turn.output_tokens))

        await asyncio.gather(*(client(*each) for each in schedule.clients()))
    return [result[1:] for result in sorted(results)]


async def send(gateway, request, output_tokens):
    options = {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}
    sent_at = time.monotonic()
    async with gateway.open({**request, **options, "max_tokens": output_tokens}) as reply:
        if reply.status != 200:
            raise RuntimeError(f"a request failed: {await reply.text()}")
        first = await reply.content.readline()
        wait = time.monotonic() - sent_at
        *_, last, _ = (first + await reply.read()).strip().split(b"\n\n")
    usage = json.loads(last.removeprefix(b"data: "))["usage"]
    return sent_at, usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"], wait


def compare(urls, worker, load, file, seconds):
    traffic, (setup,) = read_traffic(file), load_setups([], SMOLLM2, worker.window)
    scripts = scripts_of(traffic, Preparation(setup, PAUSE_SECONDS, lambda: None))
    schedule = Schedule(load, scripts, traffic.requests, worker.spec)
    results = asyncio.run(live(urls, traffic, scripts, schedule, seconds))
    if not (results := results[schedule.warm_up_requests :]):
        raise SystemExit("the run ended within its warm-up: raise --seconds")
    prompt_tokens, cached_tokens, waits = zip(*results, strict=True)
    hit_rate, wait = sum(cached_tokens) / sum(prompt_tokens), fmean(waits)

    never_met = Target(0, 95)  # so that the search ends with all the workers
    settings = worker.spec, PAUSE_SECONDS, WORKERS, len(results), lambda *_: lambda: None
    trial = Planner(traffic, load, never_met, *settings).run(setup).options[0].trials[-1]
    assert trial.workers == WORKERS
    print(
        f"| {load.concurrency} | {len(results)} "
        f"| {trial.hit_rate:.1%} | {hit_rate:.1%} | {100 * (trial.hit_rate - hit_rate):+.1f} "
        f"| {trial.mean_first_token_seconds:.2f} s | {wait:.2f} s "
        f"| {trial.mean_first_token_seconds / wait - 1:+.0%} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=160, help="the length of each live run")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with engines(WORKERS, *FLAGS) as servers, tempfile.TemporaryDirectory() as folder:
        urls = [server.url for server in servers]
        worker = worker_model(urls[0], None, None, None, None)
        print(json.dumps(worker.as_json()))
        print(
            "| Conversations | Requests | Hit rate: plan | Live | Error, points "
            "| Mean TTFT: plan | Live | Error |\n|---|---|---|---|---|---|---|---|"
        )
        for load in LOADS:
            file = write_lines(Path(folder, "chats.jsonl"), chats(f"{options.seed}/{load}"))
            compare(urls, worker, load, file, options.seconds)
    print(f"Load average: {os.getloadavg()[1]:.1f}. Above 2, other work has disturbed the times.")


if __name__ == "__main__":
    main()
