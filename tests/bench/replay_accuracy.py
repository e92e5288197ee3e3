"""Sends a file's conversations through a live gateway and simulated workers, beside its replay.

python -m tests.bench.replay_accuracy FILE [--workers N] [--cache-tokens N] [--concurrency N]
"""

import argparse
import asyncio
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from random import Random

from gateway.diagnostics.messages import all_text
from gateway.models.tokenizers import Tokenizers
from gateway.offline.traffic import read_traffic
from gateway.simulator import EngineSpec, SimulatedWorker, serving
from tests.support.models import SMOLLM3, model_folder
from tests.support.rig import Rig


def replay(options, model):
    command = [sys.executable, "-m", "gateway", "replay", options.file, "--model", model, "--json"]
    for name in ("window", "workers", "cache_tokens", "concurrency"):
        command += ["--" + name.replace("_", "-"), str(getattr(options, name))]
    started = time.monotonic()
    (run,) = json.loads(subprocess.check_output(command))["runs"]
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = {"wall": time.monotonic() - started, "cpu": usage.ru_utime + usage.ru_stime}
    return {"hit_rate": run["hit_rate"], "miss_causes": run["miss_causes"], "seconds": seconds}


async def live(options, model):
    conversations, spec = iter(read_traffic(options.file).conversations), EngineSpec()
    async with Rig(Tokenizers()) as rig:
        tokenizer = await rig.tokenizer(model)
        settings = {
            "window": options.window,
            "cache_tokens": options.cache_tokens,
            "reply_tokens": options.window,
            "output_token_seconds": spec.output_token_seconds / options.speed,
            "prefill_tokens_per_second": spec.prefill_tokens_per_second * options.speed,
        }
        workers = [
            SimulatedWorker(tokenizer, model="simulated", root=model, **settings)
            for _ in range(options.workers)
        ]
        urls = await rig.enter_async_context(serving(workers))
        client = await rig.gateway(*urls, health_check_seconds=1)

        async def agent(dice):
            for turns in conversations:
                for turn in turns:
                    await asyncio.sleep(dice.expovariate(options.speed))
                    reply_tokens = tokenizer.count(all_text(turn.reply or {})) or 1
                    await client.post({**turn.request, "max_tokens": reply_tokens})

        await asyncio.gather(*(agent(Random(seed)) for seed in range(options.concurrency)))
        status = (await client.status())["models"]["simulated"]
    rate = status["hit_rate"]["tokens"]["confirmed"]
    return {"hit_rate": rate, "miss_causes": status["miss_causes"], "requests": status["requests"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--window", type=int, default=32_768)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--cache-tokens", type=int, default=262_144)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--speed", type=float, default=1, help="shortens the live run's times")
    options, model = parser.parse_args(), model_folder(tokenizer=SMOLLM3)
    print("replay", json.dumps(replay(options, model)), flush=True)
    print("live", json.dumps(asyncio.run(live(options, model))))
