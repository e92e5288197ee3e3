"""`warmgate launch` with the real CPU engine."""

import subprocess
import sys
import time
from contextlib import suppress

import openai
import psutil

from tests.real.vllm import ENGINE_FLAGS, START_SECONDS, engine_environment
from tests.support.models import SMOLLM2, revision
from tests.support.process import Served


def wait_until_ready(gateway):
    deadline = time.monotonic() + START_SECONDS
    while gateway.process.poll() is None and time.monotonic() < deadline:
        with suppress(IndexError):
            if gateway.status()["ready"]:
                return
        time.sleep(0.5)
    raise AssertionError(gateway.log.read_text()[-4000:])


def test_launch_serves_from_a_warm_cache_and_leaves_no_process_behind(tmp_path):
    command = [sys.executable, "-m", "gateway", "launch", SMOLLM2, "--workers", "1"]
    command += ["--port", "0", "--admin-port", "0", "--", *ENGINE_FLAGS, "-tp", "1"]
    command += ["--revision", revision(SMOLLM2)]
    messages = [{"role": "user", "content": "Name a colour. " * 30}]
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(command, env=engine_environment(), stdout=log, stderr=log) as process,
    ):
        try:
            gateway = Served(process, tmp_path / "log")
            wait_until_ready(gateway)
            children = psutil.Process(process.pid).children(recursive=True)
            with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none") as client:
                for _ in range(2):
                    create = client.chat.completions.create
                    usage = create(model=SMOLLM2, messages=messages, max_tokens=2).usage
        finally:
            process.terminate()
    assert usage.prompt_tokens_details.cached_tokens > usage.prompt_tokens - 33
    assert process.returncode == 0
    assert children
    _, left = psutil.wait_procs(children, timeout=10)
    assert [child for child in left if child.status() != psutil.STATUS_ZOMBIE] == []
