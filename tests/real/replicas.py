"""Gateway processes on a real Valkey, and the faults that they must serve through."""

import asyncio
import itertools
import signal
import socket
import time
from collections import defaultdict
from contextlib import ExitStack

import yaml
from valkey import Valkey

from tests.real.programs import free_ports, from_conda, running, wait_for
from tests.support.process import served, worker_flags
from tests.support.rig import ask, until


class Store(ExitStack):
    """A Valkey server that keeps nothing on disk, and can start again on its port."""

    def __init__(self, folder):
        super().__init__()
        self._folder, (self.port,) = folder, free_ports(1)
        self.settings = {"url": f"valkey://127.0.0.1:{self.port}"}
        self.start()

    def start(self):
        flags = ["--bind", "127.0.0.1", "--port", self.port, "--save", ""]
        command = [from_conda("valkey-server") / "valkey-server", *flags]
        server = self.enter_context(running(command, self._folder))
        wait_for(server, lambda: not socket.create_connection(("127.0.0.1", self.port)).close())
        self.process = server.process

    def client(self):
        return Valkey("127.0.0.1", self.port)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()


async def processes(rig, count, path, workers, **settings):
    """Start gateways at once from one config. Return their processes, and a client of each."""
    path.write_text(yaml.safe_dump(settings))
    starts = [served("--config", path, *worker_flags(workers)) for _ in range(count)]
    gateways = await asyncio.gather(*(asyncio.to_thread(rig.enter_context, s) for s in starts))
    return gateways, [await rig.client(one.url, one.admin_url) for one in gateways]


async def acquainted(*clients):
    """Wait until each replica hears all the others, and no more."""

    async def is_so():
        tables = [(await client.status())["replicas"] for client in clients]
        return all(len(rows) == len(clients) and all(r["version"] for r in rows) for rows in tables)

    await until(is_so, 60)


async def serve_through_faults(store, gateways, clients, seconds, headers=None):
    """Send 100 requests a second through each fault. Return each one's statuses and latencies."""
    results, live, phase = defaultdict(list), list(clients), "healthy"

    async def send():
        for number in itertools.count():
            await asyncio.sleep(0.04)
            client, started_at = live[number % len(live)], time.perf_counter()
            reply = await client.post(ask(f"Question {number}"), headers=headers)
            results[phase].append((reply.status, time.perf_counter() - started_at))

    async def kill_replica():
        live.pop()
        sent = len(results[phase])  # only requests that it has open may fail with it
        await until(lambda: len(results[phase]) > sent + 20)
        gateways[-1].process.kill()

    faults = {
        "healthy": lambda: None,
        "store frozen": store.freeze,
        "store thawed": store.thaw,
        "store killed": store.kill,
        "store restarted": store.start,
    }
    async with asyncio.TaskGroup() as tasks:
        senders = [tasks.create_task(send()) for _ in range(4)]
        for name, fault in faults.items():
            phase = name
            await asyncio.to_thread(fault)
            await asyncio.sleep(seconds)
        phase = "replica killed"
        await kill_replica()
        await asyncio.sleep(seconds)
        for sender in senders:
            sender.cancel()
    return results
