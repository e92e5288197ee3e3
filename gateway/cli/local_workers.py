"""Local workers are `vllm serve` processes on this machine's GPUs."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sysconfig
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import cycle, islice

from gateway.base.errors import UsageError
from gateway.base.log import log
from gateway.cli.vllm_flags import parallelism

_LOOPBACK = "127.0.0.1"
_CACHE_FLAGS = ("--enable-prefix-caching", "--enable-prompt-tokens-details")
_STOP_SECONDS = 30
_POLL_SECONDS = 0.1

Processes = Mapping[str, "subprocess.Popen[bytes]"]


@dataclass(frozen=True)
class WorkerPlan:
    program: str
    model: str
    flags: Sequence[str]
    port: int
    gpus: Sequence[str]
    publishes_events: bool

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK}:{self.port}"

    def command(self, socket_folder: str) -> list[str]:
        """Build the command line. The user's flags come last, and so override ours."""
        words = [self.program, "serve", self.model, "--host", _LOOPBACK, "--port", str(self.port)]
        if self.publishes_events:
            # Events carry prompt tokens, and over TCP vLLM publishes only on all interfaces.
            events = {
                "enable_kv_cache_events": True,
                "endpoint": f"ipc://{socket_folder}/events-{self.port}",
                "replay_endpoint": f"ipc://{socket_folder}/replay-{self.port}",
            }
            words += ["--kv-events-config", json.dumps(events)]
        return [*words, *_CACHE_FLAGS, *self.flags]

    def environment(self) -> dict[str, str]:
        defaults = {"VLLM_HOST_IP": _LOOPBACK}
        return {**defaults, **os.environ, "CUDA_VISIBLE_DEVICES": ",".join(self.gpus)}


def plan_workers(model: str, flags: Sequence[str], count: int | None) -> list[WorkerPlan]:
    program = shutil.which("vllm") or shutil.which("vllm", path=sysconfig.get_path("scripts"))
    if program is None:
        raise UsageError(
            "vLLM is not installed: there is no `vllm` command. Install warmgate with its `vllm` "
            "extra, or try `warmgate demo`, which needs neither vLLM nor a GPU"
        )
    gpus_each, ranks = parallelism(flags)
    gpus = _visible_gpus()
    if count is None:
        gpus = _detected_gpus() if gpus is None else gpus
        count = _workers_for(gpus, gpus_each)
    elif gpus is None:
        gpus = [str(number) for number in range(count * gpus_each)]
    shares = cycle(gpus)
    return [
        # vLLM cannot number ipc endpoints by data-parallel rank.
        WorkerPlan(program, model, flags, port, list(islice(shares, gpus_each)), ranks == 1)
        for port in _free_ports(count)
    ]


@asynccontextmanager
async def started(plans: Sequence[WorkerPlan]) -> AsyncIterator[Processes]:
    processes = {}
    with tempfile.TemporaryDirectory(prefix="warmgate-") as folder:
        try:
            for plan in plans:
                processes[plan.url] = _start(plan, folder)
            yield processes
        finally:
            await _stop(processes)


async def until_all_exit(processes: Processes) -> None:
    alive = dict(processes)
    while alive:
        await asyncio.sleep(_POLL_SECONDS)
        for url in [url for url, process in alive.items() if process.poll() is not None]:
            log("worker_exited", level="error", worker=url, status=alive.pop(url).returncode)


def _start(plan: WorkerPlan, folder: str) -> "subprocess.Popen[bytes]":
    # In a session of its own, Ctrl-C spares the worker until the gateway's streams have ended.
    try:
        return subprocess.Popen(
            plan.command(folder),
            env=plan.environment(),
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        raise UsageError(f"cannot run {plan.program}: {error.strerror}") from None


async def _stop(processes: Processes) -> None:
    for process in processes.values():
        process.terminate()
    for _ in range(round(_STOP_SECONDS / _POLL_SECONDS)):
        if all(process.poll() is not None for process in processes.values()):
            break
        await asyncio.sleep(_POLL_SECONDS)
    for process in processes.values():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # an engine can outlive its server
        process.wait()


def _visible_gpus() -> list[str] | None:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return None
    return [gpu for gpu in listed.replace(" ", "").split(",") if gpu not in ("", "-1")]


def _detected_gpus() -> list[str]:
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=60).split()
    except (OSError, subprocess.SubprocessError):
        return []


def _workers_for(gpus: Sequence[str], gpus_each: int) -> int:
    if not gpus:
        raise UsageError(
            "no GPU found by nvidia-smi, or CUDA_VISIBLE_DEVICES hides them all. On other "
            "hardware give --workers N; `warmgate demo` needs no GPU"
        )
    if len(gpus) < gpus_each:
        raise UsageError(f"one worker needs {gpus_each} GPUs, and this machine shows {len(gpus)}")
    return len(gpus) // gpus_each


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((_LOOPBACK, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]
