"""The gateway's CPU for the next turn of a long conversation, and its memory with many of them.

python -m tests.bench.turn [FILE] [--only CASE ...]

FILE has an agent's conversations as lines of JSON with `messages` and `tools`, and may be gzipped.
They are joined until they are long enough. Without it they are generated.
"""

import argparse
import asyncio
import ctypes
import gzip
import json
import sys
import time
from itertools import cycle, islice, pairwise
from pathlib import Path
from statistics import median

import msgspec
import psutil
from aiohttp import web

from budget.counting import ChatTokenizer
from gateway.simulator.conversations import conversations
from tests.budget.chats import opening, prose, say
from tests.gateway.apis.forms import FORMS
from tests.support.models import SMOLLM3, model_folder
from tests.support.rig import CHAT, Rig

TURNS = 40
LIVE_CONVERSATIONS, LIMIT_MIB = 500, 1024
WINDOWS = {"large": 131_072, "small": 16_384}
CASES = ("whole", "cut", "step", "loop", "chat", "live")


def recorded(path):
    if not path:
        return [{"messages": c.messages, "tools": c.tools} for c in islice(conversations(), 200)]
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def joined(agents, tokens, count):
    """One conversation of about this many tokens, which ends before a reply."""
    messages = agents[0]["messages"][:1]
    for agent in cycle(agents):
        for message in agent["messages"][1:]:
            if tokens <= 0 and message["role"] == "assistant":
                return {"messages": messages, "tools": agents[0]["tools"]}
            messages.append({**message, "content": message.get("content") or ""})
            tokens -= count(messages[-1]["content"] + str(message.get("tool_calls") or "")) + 5
    raise ValueError("There are no conversations.")


def long_chat(turns):
    messages = opening()
    for number in range(turns):
        question = f"My topic{number} is {prose(30, number)} And what of topic{number // 3}?"
        messages += say("assistant", prose(120, -number)), say("user", question)
    return {"messages": messages}


def last_requests(conversation, turns, model):
    messages = conversation["messages"]
    ends = [end for end, message in enumerate(messages) if message["role"] == "assistant"]
    return [{**conversation, "model": model, "messages": messages[:end]} for end in ends[-turns:]]


async def brief(request):
    return web.json_response({})


def described(turns):
    """A step is a turn whose prompt is much shorter than the one before."""
    pairs = list(pairwise(turns))
    steps = [now[0] for before, now in pairs if now[2] < 0.9 * before[2]]
    others = [now[0] for before, now in pairs if now[2] >= 0.9 * before[2]]
    line = f"{turns[-1][1]:7} -> {turns[-1][2]:6} tokens: first {turns[0][0]:4.0f} ms"
    line += f", then {median(others):.1f} (most {max(others):.0f})"
    return line + (f", and {len(steps)} steps of {median(steps):.0f}" if steps else "")


class Measured:
    def __init__(self, served, gateway, workers):
        self.process, self._gateway, self._workers = served.process, gateway, workers
        self._clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(self._clock))

    async def turn(self, request, salt, path=CHAT):
        """The process's CPU in ms, and the tokens before and after the cut."""
        body = msgspec.json.encode(FORMS[path](request) | {"cache_salt": salt})
        started = time.clock_gettime(self._clock.value)
        reply = await self._gateway.post(body, path)
        await asyncio.sleep(0.01)  # the accounting comes after the reply
        milliseconds = 1000 * (time.clock_gettime(self._clock.value) - started)
        assert reply.status == 200, reply.raw
        for worker in self._workers:
            worker.received.clear()
        tokens = (int(reply.headers[f"x-warmgate-{n}-tokens"]) for n in ("original", "prompt"))
        return milliseconds, *tokens

    async def report(self, name, requests, paths=(CHAT,)):
        """The APIs take turns, so that they meet the same noise, and their salts share nothing."""
        turns = {f"{name} {path}": [] for path in paths}
        for request in requests:
            for path, case in zip(paths, turns, strict=True):
                turns[case].append(await self.turn(request, case, path))
        for case, figures in turns.items():
            print(f"{case:44}{described(figures)}")

    async def report_live(self, conversation):
        """Each has a cache salt of its own, so they share nothing. Returns the peak in MiB."""
        process, peak_mib = psutil.Process(self.process.pid), 0
        for number, request in enumerate(last_requests(conversation, 3, "large")):
            spent = []
            for salt in range(LIVE_CONVERSATIONS):
                spent.append((await self.turn(request, str(salt)))[0])
                peak_mib = max(peak_mib, process.memory_info().rss >> 20)
            print(
                f"{LIVE_CONVERSATIONS} conversations, turn {number + 1}: {median(spent):.1f} ms, "
                f"at most {peak_mib} MiB"
            )
        return peak_mib


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    root, agents = model_folder(tokenizer=SMOLLM3), recorded(options.file)
    count = ChatTokenizer.load(root).count
    async with Rig(None) as rig:
        workers = [await rig.stub(model=n, window=w, root=root) for n, w in WINDOWS.items()]
        for worker in workers:
            worker.reply = brief
        flags = [flag for worker in workers for flag in ("--worker", worker.url)]
        measured = Measured(*await rig.process(*flags), workers)
        whole = joined(agents, 110_000, count)
        for name, tokens in (("whole", 110_000), ("cut", 220_000)):
            if name in options.only:
                requests = last_requests(joined(agents, tokens, count), TURNS, "large")
                await measured.report(name, requests, FORMS)
        if "step" in options.only:
            requests = last_requests(joined(agents, 280_000, count), 300, "large")
            await measured.report("steps", requests)
        if "loop" in options.only:
            requests = last_requests(joined(agents, 320_000, count), TURNS, "small")
            await measured.report("a small window", requests)
        if "chat" in options.only:
            requests = last_requests(long_chat(1000), TURNS, "small")
            await measured.report("a chat of 1,000 turns", requests)
        return "live" in options.only and await measured.report_live(whole) > LIMIT_MIB


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
