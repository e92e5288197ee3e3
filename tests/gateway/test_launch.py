"""`warmgate launch`, with stand-ins for the commands `vllm` and `nvidia-smi`."""

import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager

import psutil
import pytest

from gateway.base.errors import UsageError
from gateway.cli.launch import launch
from gateway.cli.local_workers import plan_workers
from tests.support.rig import ask, until
from tests.support.tenants import sent_by, tenancy

# Like vLLM, it has a child, which it leaves behind when it is told to stop.
VLLM = """#!/bin/sh
/bin/sleep 600 &
echo $$ $! > "$0.new.$$" && /bin/mv "$0.new.$$" "$0.pids.$$"
wait
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def program(name, script):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)

    return program


@pytest.fixture
def four_gpus(install):
    install("vllm", VLLM)
    install("nvidia-smi", "#!/bin/sh\nprintf '0\\n1\\n2\\n3\\n'")


@contextmanager
def launched(*flags):
    command = [sys.executable, "-m", "gateway", "launch", "a/model", "--admin-port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def pids(folder):
    return [int(pid) for file in folder.glob("vllm.pids.*") for pid in file.read_text().split()]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_missing_vllm_is_named(install, tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    with pytest.raises(UsageError, match="vLLM is not installed"):
        launch("a/model")


@pytest.mark.parametrize("nvidia_smi", [None, "#!/bin/sh\necho No devices were found; exit 6"])
def test_a_missing_gpu_is_named(install, nvidia_smi):
    install("vllm", VLLM)
    if nvidia_smi:
        install("nvidia-smi", nvidia_smi)
    with pytest.raises(UsageError, match=r"no GPU found.*--workers N"):
        launch("a/model")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-tp 8", "needs 8 GPUs"),
        ("-tp x", "invalid int"),
        ("--port 80", "before --"),
        ("--p 2", "ambiguous"),
        ("--config absent.yaml", "cannot read"),
    ],
)
def test_flags_that_cannot_work_are_refused(four_gpus, flags, cause):
    with pytest.raises(UsageError, match=cause):
        launch("a/model", flags.split())


@pytest.mark.parametrize(
    ("flags", "count", "visible", "expected"),
    [
        ("--dtype half", None, None, ["0", "1", "2", "3"]),
        ("--tensor-parallel-size 2", None, None, ["0,1", "2,3"]),
        ("-tp=2 -pp 2", None, None, ["0,1,2,3"]),
        ("-tp 2 -pcp 2 -dcp 2", None, None, ["0,1,2,3"]),
        (
            "--tensor-par 2 --config-format hf --data-parallel-size-local 1",
            None,
            None,
            ["0,1", "2,3"],
        ),
        ("--prefill_context=2", None, None, ["0,1", "2,3"]),
        ("", None, "3, 1", ["3", "1"]),
        ("-tp 2", 3, None, ["0,1", "2,3", "4,5"]),
        ("", 2, "1", ["1", "1"]),
        ("-tp 2", 2, "", ["", ""]),
    ],
)
def test_gpus_are_shared_out(four_gpus, monkeypatch, flags, count, visible, expected):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    plans = plan_workers("a/model", flags.split(), count)
    assert [plan.environment()["CUDA_VISIBLE_DEVICES"] for plan in plans] == expected


@pytest.mark.parametrize(("flags", "workers"), [([], 1), (["-tp", "1"], 2)])
def test_gpus_are_counted_from_vllms_config_file_and_flags_override_it(
    four_gpus, tmp_path, flags, workers
):
    path = tmp_path / "vllm_config.yaml"
    path.write_text("port: 8000\ntensor_parallel_size: 2\npipeline-parallel-size: 2\n")
    assert len(plan_workers("a/model", [*flags, f"--config={path}"], None)) == workers


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_workers_are_private_and_all_stop_on_exit(four_gpus, tmp_path, number):
    with launched("--port", "0", "--", "-tp", "2") as process:
        wait_until(lambda: len(pids(tmp_path)) == 4)
        words = psutil.Process(pids(tmp_path)[0]).cmdline()
        process.send_signal(number)
        assert process.wait(60) == 0
    wait_until(lambda: not any(map(alive, pids(tmp_path))))
    assert words[2:6] == ["serve", "a/model", "--host", "127.0.0.1"]
    assert words[-2:] == ["-tp", "2"]
    assert {"--enable-prefix-caching", "--enable-prompt-tokens-details"} < set(words)
    events = json.loads(words[words.index("--kv-events-config") + 1])
    assert events["endpoint"].startswith("ipc://")
    assert events["replay_endpoint"].startswith("ipc://")


def test_the_gateway_ends_when_every_worker_has(four_gpus, tmp_path):
    with launched("--port", "0", "--workers", "2") as process:
        wait_until(lambda: len(pids(tmp_path)) == 4)
        for server in pids(tmp_path)[::2]:
            os.kill(server, signal.SIGKILL)
        assert "every vLLM worker has exited" in process.communicate(timeout=60)[1]
    assert process.returncode == 2
    wait_until(lambda: not any(map(alive, pids(tmp_path))))


def test_a_taken_port_leaves_no_worker_behind(four_gpus, tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        launched("--port", str(taken.getsockname()[1])) as process,
    ):
        assert "cannot listen" in process.communicate(timeout=60)[1]
    wait_until(lambda: not any(map(alive, pids(tmp_path))))


async def test_a_revoked_key_stops_under_launch_too(four_gpus, rig, tmp_path):
    (path := tmp_path / "warmgate.yaml").write_text(json.dumps(tenancy(tmp_path, red={})))
    with launched("--port", "0", "--workers", "1", "--config", path) as process:
        listening = json.loads(next(line for line in process.stderr if '"listening"' in line))
        gateway = await rig.client(listening["url"], listening["admin_url"])

        async def refused():
            return (await gateway.post(ask(), headers=sent_by("red"))).status == 401

        assert not await refused()
        (tmp_path / "red-key.secret").unlink()
        await until(refused)
