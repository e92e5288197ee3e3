"""What the memory of recent requests costs: python -m tests.bench.recent_requests

CPU is measured inside a serving gateway, as the memory's share of that process's CPU time. Size is
the growth of this process while 100,000 records are added, each of a conversation of its own.
"""

import asyncio
import sys
import time
from dataclasses import replace
from itertools import chain, cycle

import psutil

from gateway.dashboard import live
from gateway.diagnostics.recent_requests import RecentRequests
from gateway.models.tokenizers import Tokenizers
from gateway.offline.setups import body_of, load_setups
from gateway.protocols.chat import CHAT
from gateway.request.outcome import CacheMiss, RelayResult, RequestOutcome
from tests.gateway.diagnostics.traffic import scripts
from tests.support.models import model_folder
from tests.support.rig import Rig, ask

WINDOW = 8192
THIS = (sys.executable, "-m", "tests.bench.recent_requests")


def serve_with_timer():
    """Run the real command, with the memory's CPU time and the process's added to `/status`."""
    from gateway.cli.main import main

    add, status, spent = RecentRequests.add, live.Dashboard.status, [0.0]

    def timed(self, outcome):
        started = time.thread_time()
        add(self, outcome)
        spent[0] += time.thread_time() - started

    RecentRequests.add = timed
    live.Dashboard.status = lambda *given: status(*given) | {"cpu": [*spent, time.process_time()]}
    main()


async def measure_cpu():
    workloads = {
        "One short message": [ask(f"Question {number}") for number in range(3000)],
        "Agents that outgrow an 8k window": list(chain(*scripts(20, turns=40))),
    }
    async with Rig(Tokenizers()) as rig:
        worker = await rig.stub(window=WINDOW)
        _, client = await rig.process("--worker", worker.url, command=THIS)

        async def cpu():
            return (await client.status())["models"]["stub"]["cpu"]

        for name, bodies in workloads.items():
            before = await cpu()
            for body in bodies:
                assert (await client.post({**body, "stream": True})).status == 200
            spent = zip(await cpu(), before, strict=True)
            own, whole = (1e6 * (end - start) / len(bodies) for end, start in spent)
            print(
                f"{name}: {own:.0f} of {whole:,.0f} µs a request, adding {own / (whole - own):.1%}"
            )


def measure_size():
    (setup,) = load_setups([], model_folder(), WINDOW)
    prepared = [CHAT.prepare(body_of(body), setup.context) for body in scripts(turns=60)[0]]
    attempts, miss = (
        (RelayResult("http://worker:8000", first_token_at=1),),
        CacheMiss({"new_text": 9}),
    )
    outcome = RequestOutcome(CHAT.path, 0, 1, 200, attempts=attempts, miss=miss)
    recent, process = RecentRequests(), psutil.Process()
    before = process.memory_info().rss
    for number, request in zip(range(1, 100_001), cycle(prepared), strict=False):
        ids = {"request_id": f"{number:032x}", "conversation": f"{number:016x}"}
        recent.add(replace(outcome, prepared=request, **ids))
        if number % 20_000 == 0:
            grown = (process.memory_info().rss - before) / 2**20
            print(f"After {number:,}: {len(recent):,} kept, {grown:.1f} MiB")
    started = time.thread_time()
    recent.costliest_conversations(8)
    print(f"Ranking the conversations: {1e3 * (time.thread_time() - started):.1f} ms")


if __name__ == "__main__":
    if "serve" in sys.argv:
        serve_with_timer()
    else:
        measure_size()
        asyncio.run(measure_cpu())
