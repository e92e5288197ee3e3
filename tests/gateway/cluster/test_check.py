"""`warmgate check` and `warmgate schema`."""

import asyncio
import filecmp
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from aiohttp import web

from gateway.cli.main import main
from gateway.config import Config
from gateway.offline.check.deployment import check_deployment
from tests.support.models import model_folder
from tests.support.stub_worker import answer, refuse

ROOT = Path(__file__).parents[3]
SCHEMAS = ("docs/config.schema.json", "k8s/chart/values.schema.json")


@pytest.fixture
def run(monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr("sys.argv", ["warmgate", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, "".join(capsys.readouterr())

    return command


@pytest.fixture
def report(rig):
    async def lines(*workers, **settings):
        config = Config(workers=[getattr(worker, "url", worker) for worker in workers], **settings)
        reports = [one async for one in check_deployment(config, rig.tokenizers)]
        return "\n".join(f"{f.level} {f.text}" for _, findings in reports for f in findings)

    return lines


def reporting(details):
    async def reply(request):
        return web.json_response({"usage": {"prompt_tokens": 300, **details}})

    return reply


async def test_a_sound_worker_passes(rig, report):
    lines = await report(*await rig.simulated(1))
    assert "ok the token ids are the worker's" in lines
    assert "ok a repeated prompt had" in lines
    assert "failed" not in lines


async def test_another_template_is_found(rig, report):
    lines = await report(*await rig.simulated(1), tokenizer=model_folder("llama3"))
    assert "tokens here and" in lines
    assert "set tokenizer, chat_template" in lines


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (reporting({}), "warning does not confirm cache hits"),
        (reporting({"prompt_tokens_details": {"cached_tokens": 0}}), "failed a repeated prompt"),
        (reporting({"prompt_tokens": "many"}), "failed its reply is not a chat completion"),
        (refuse(500), "failed does not generate: /v1/chat/completions answered 500"),
    ],
)
async def test_a_reply_tells_what_is_missing(rig, report, reply, expected):
    worker = await rig.stub()
    worker.reply = reply
    assert expected in await report(worker)


async def test_missing_flags_are_named(rig, report):
    async def without_tools(request):
        return await (refuse(400) if "tools" in await request.json() else answer)(request)

    worker = await rig.stub()
    worker.reply = without_tools
    lines = await report(worker)
    for flag in ("--enable-auto-tool-choice", "--kv-events-config", "--disable-log-stats"):
        assert flag in lines
    assert "failed" not in lines


async def test_a_key_is_asked_for_and_used(rig, report, monkeypatch):
    worker = await rig.stub(key="opensesame")
    assert "answered 401; set worker_key" in await report(worker)
    monkeypatch.setenv("KEY", "opensesame")
    assert "failed" not in await report(worker, worker_key={"env": "KEY"})


async def test_a_model_that_cannot_be_counted_fails(rig, report, tmp_path):
    assert "\nfailed" in await report(await rig.stub(root=str(tmp_path)))


async def test_the_config_is_held_against_the_workers(rig, report):
    workers = [await rig.stub(window=window) for window in (2048, 4096)]
    lines = await report(*workers, context_budget={"reserve_output": 3000}, aliases={"a": "typo"})
    assert "the least is used: [2048, 4096]" in lines
    assert "failed context_budget.reserve_output (3000)" in lines
    assert "no worker serves it" in lines
    assert "warning context_budget.reserve_output" in await report(
        workers[0], context_budget={"reserve_output": 10}
    )


async def test_discovered_workers_are_tried(rig, report, tmp_path):
    kubernetes = {"services": ["vllm"], "api_url": "https://127.0.0.1:1"}
    discovery = {
        "dns": [(await rig.stub()).url],
        "kubernetes": kubernetes | {"service_account": tmp_path},
    }
    lines = await report(discovery=discovery)
    assert f"failed {tmp_path}/token: No such file" in lines
    assert "ok serves stub" in lines


async def test_the_exit_status_tells_a_failure_from_a_warning(rig, run):
    worker = await rig.stub(model="[red]\x1b[2J")
    code, output = await asyncio.to_thread(run, "check", "--worker", worker.url)
    assert (code, "warning" in output) == (0, True)
    assert r"serves [red]\x1b[2J" in output
    worker.health = 503
    code, output = await asyncio.to_thread(run, "check", "--worker", worker.url)
    assert (code, "/health answered 503" in output) == (1, True)


def test_a_mistake_in_the_file_is_named(run, tmp_path):
    (path := tmp_path / "warmgate.yaml").write_text("routing: {polcy: warm}")
    assert run("check", "--config", path) == (
        2,
        f"warmgate: {path}: routing.polcy: no such setting\n",
    )
    assert run("check")[0] == 2


def test_the_published_schemas_are_current(tmp_path):
    scripts = shutil.copytree(ROOT / "k8s" / "render", tmp_path / "k8s" / "render")
    for path in SCHEMAS:
        (tmp_path / path).parent.mkdir()
    subprocess.run([sys.executable, scripts / "schemas.py"], check=True)
    stale = [path for path in SCHEMAS if not filecmp.cmp(ROOT / path, tmp_path / path)]
    assert not stale, "run: python k8s/render/schemas.py"


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("k8s/**/warmgate.yaml")), ids=lambda p: p.parent.name
)
def test_the_shipped_configs_pass_the_check_and_the_schema(run, path, monkeypatch):
    monkeypatch.setenv("WARMGATE_VALKEY_PASSWORD", "as the pod gets it from its Secret")
    assert run("check", "--config", path, "--file-only")[0] == 0
    schema, settings = json.loads(run("schema")[1]), yaml.safe_load(path.read_text())
    jsonschema.validate(settings, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(settings | {"routing": {"polcy": "warm"}}, schema)
