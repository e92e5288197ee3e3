"""`--worker` reads a real engine's stream and metrics. Its accuracy is a benchmark's to judge."""

import json

from tests.gateway.diagnostics.traffic import write_lines
from tests.release.surface import warmgate
from tests.support.models import SMOLLM2
from tests.support.rig import ask

TOKEN_BYTES = 30 * 2 * 3 * 64 * 4  # layers, keys and values, heads, their size, float32


def test_a_plan_takes_its_worker_from_a_real_engine(engine_pair, tmp_path):
    file = write_lines(tmp_path / "in.jsonl", [ask()])
    flags = ("--concurrency", 1, "--ttft", 600, "--requests", 10, "--worker", engine_pair[0].url)
    found = json.loads(warmgate("plan", file, "--model", SMOLLM2, "--json", *flags))
    worker, (budget,) = found["worker"], found["budgets"]
    assert (budget["window"], budget["workers"], worker["block_tokens"]) == (4096, 1, 32)
    assert worker["cache_tokens"] == (512 << 20) // (32 * TOKEN_BYTES) * 32
    assert budget["trials"][0]["mean_first_token_seconds"] > worker["request_seconds"] > 0
