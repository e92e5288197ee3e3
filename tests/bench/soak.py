"""The gateway's memory over a long run, in which workers fail and the config is reloaded.

python -m tests.bench.soak [--minutes N] [--rate N] [--checkout FOLDER]

The run fails unless the memory levels off.
"""

import argparse
import asyncio
import itertools
import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

from gateway.simulator.conversations import conversations
from tests.support.models import SMOLLM3, model_folder
from tests.support.rig import Rig
from tests.support.stub_worker import StubWorker, answer, break_midway, drop, hang, refuse
from tests.support.tenants import sent_by, tenancy

LIMIT_MB = 512
FLAT_MB = 10
"""The most that the last third of the run may add to the peak."""
WORKERS, CLIENTS, TENANTS = 4, 16, 8
WINDOW = 16_384
CHANGE_SECONDS = 5
PATIENCE_SECONDS = 2
REPORTS = 30


class Fleet:
    """The fleet is the workers, and the config file that lists them."""

    def __init__(self, folder):
        self.config, self._workers, self._dice = folder / "warmgate.yaml", [], random.Random(0)

    async def start(self):
        self._workers = [await self._new_worker() for _ in range(WORKERS)]
        self._write_config()

    async def stop(self):
        for worker in self._workers:
            await worker.stop()

    async def keep_changing(self):
        """Stops one worker at a time. It comes back, or another with a new address replaces it."""
        for change in itertools.count():
            await self._workers[place := self._dice.randrange(WORKERS)].stop()
            await asyncio.sleep(CHANGE_SECONDS / 2)
            if change % 2:
                await self._workers[place].start()
            else:
                self._workers[place] = await self._new_worker()
                self._write_config()
            await asyncio.sleep(CHANGE_SECONDS / 2)

    async def _new_worker(self):
        worker = StubWorker(window=WINDOW, root=model_folder(tokenizer=SMOLLM3))

        async def reply(request):
            worker.received.clear()
            replies = (answer, refuse(500), drop, break_midway, hang)
            return await self._dice.choices(replies, (93, 2, 2, 2, 1))[0](request)

        worker.reply = reply
        return await worker.start()

    def _write_config(self):
        """Every other tenant has a window of its own, which changes each time."""
        tenants = {f"tenant{number}": {} for number in range(TENANTS)}
        for own in list(tenants.values())[::2]:
            own["context_budget"] = {"window": self._dice.randrange(WINDOW // 2, WINDOW)}
        if not self.config.exists():
            self._keys = tenancy(self.config.parent, **tenants)
        tenants = {name: self._keys["tenants"][name] | own for name, own in tenants.items()}
        settings = {"tenants": tenants, "workers": [worker.url for worker in self._workers]}
        self.config.write_text(json.dumps(self._keys | settings))


async def talk(gateway, number, pause_seconds, outcomes):
    """Plays one new conversation after another. Every other client streams."""
    headers, due = sent_by(f"tenant{number // 2 % TENANTS}"), time.monotonic()
    due += pause_seconds * number / CLIENTS
    for conversation in conversations(number, turns=30):
        for request in conversation.requests():
            await asyncio.sleep(due - time.monotonic())
            due += pause_seconds
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    reply = await gateway.post(
                        request | {"stream": number % 2 > 0}, headers=headers
                    )
                outcomes[reply.status] += 1
            except TimeoutError:
                outcomes["left"] += 1
            except aiohttp.ClientError:
                outcomes["closed"] += 1


async def watch(gateway, process, seconds, outcomes):
    """Reads the admin port as a monitor would, and returns the peak memory of each period in MB."""
    peaks, start = [], time.monotonic()
    process.cpu_percent()
    for period in range(1, REPORTS + 1):
        peaks.append(0)
        while time.monotonic() < start + seconds * period / REPORTS or not peaks[-1]:
            await asyncio.sleep(1)
            peaks[-1] = max(peaks[-1], process.memory_info().rss / 1e6)
        for path in ("/metrics", "/status"):
            assert (await gateway.admin(path)).status == 200
        minutes, cores = (time.monotonic() - start) / 60, process.cpu_percent() / 100
        figures = f"{minutes:5.1f} min {peaks[-1]:5.0f} MB {process.num_fds():4} files"
        print(f"{figures} {cores:5.2f} cores  {dict(outcomes)}", flush=True)
    return peaks


async def main(minutes, rate, checkout):
    async with Rig(None) as rig:
        fleet = Fleet(Path(rig.enter_context(tempfile.TemporaryDirectory())))
        await fleet.start()
        rig.push_async_callback(fleet.stop)
        served, gateway = await rig.process("--config", fleet.config, cwd=checkout)
        process, outcomes = psutil.Process(served.process.pid), Counter()
        async with asyncio.TaskGroup() as group:
            clients = (talk(gateway, n, CLIENTS / rate, outcomes) for n in range(CLIENTS))
            load = [group.create_task(work) for work in (fleet.keep_changing(), *clients)]
            peaks = await watch(gateway, process, 60 * minutes, outcomes)
            for task in load:
                task.cancel()
        reloads, errors = (len(served.events(e)) for e in ("config_reloaded", "internal_error"))
    added = max(peaks) - max(peaks[: 2 * REPORTS // 3])
    print(f"{outcomes.total()} requests, {reloads} reloads, {errors} internal errors")
    print(f"The peak was {max(peaks):.0f} MB, of which the last third added {added:.0f} MB.")
    has_run = reloads > 0 and outcomes[200] > 0.9 * outcomes.total()
    return not has_run or errors > 0 or max(peaks) > LIMIT_MB or added > FLAT_MB


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=float, default=40, help="requests a second")
    parser.add_argument("--checkout", help="measure the gateway in another folder")
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
