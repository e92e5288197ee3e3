"""`warmgate serve` as a process of its own, the way a user starts it."""

import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

START_SECONDS = 300


@dataclass(frozen=True)
class Served:
    process: subprocess.Popen
    log: Path

    def events(self, name):
        lines = self.log.read_text().splitlines(keepends=True)
        logged = [json.loads(line) for line in lines if line[0] == "{" and line[-1] == "\n"]
        return [line for line in logged if line["event"] == name]

    @property
    def url(self):
        return self.events("listening")[0]["url"]

    @property
    def admin_url(self):
        return self.events("listening")[0]["admin_url"]

    def status(self):
        with urllib.request.urlopen(f"{self.admin_url}/status", timeout=30) as reply:
            return json.load(reply)


@contextmanager
def served(*flags, command=(sys.executable, "-m", "gateway"), **options):
    """Waits until the gateway is ready and every worker is up. Options go to Popen."""
    arguments = [*command, "serve", "--port", "0", "--admin-port", "0", *map(str, flags)]
    with (
        tempfile.NamedTemporaryFile(suffix=".log") as log,
        subprocess.Popen(arguments, stdout=log, stderr=log, **options) as process,
    ):
        try:
            gateway = Served(process, Path(log.name))
            _wait(gateway)
            yield gateway
        finally:
            process.kill()


def worker_flags(workers):
    return [flag for worker in workers for flag in ("--worker", getattr(worker, "url", worker))]


def _wait(gateway):
    deadline = time.monotonic() + START_SECONDS
    while gateway.process.poll() is None and time.monotonic() < deadline:
        with suppress(IndexError):
            status = gateway.status()
            if status["ready"] and all(worker["healthy"] for worker in status["workers"]):
                return
        time.sleep(0.1)
    raise RuntimeError(f"warmgate did not start:\n{gateway.log.read_text()[-4000:]}")
