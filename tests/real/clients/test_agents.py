"""Coding agents, set up as the manual says, work far past the window of a scripted model."""

import random
import subprocess

import pytest

from tests.real.clients.recipes import recipe, run
from tests.real.clients.scripted import ASIDE, ScriptedModel

WINDOW, LOGS = 32768, 48
TASK = "Find out why the nightly export stalls."
RULE = "Never touch the ledger folder."
SKILL = "Quote the shard number in every finding."
PLAN = "Compare the retries of all shards"
SKILL_FILE = ".agents/skills/triage/SKILL.md"
READS = [f"cat logs/{number}.log" for number in range(LOGS)]
TODO = {"content": PLAN, "status": "in_progress", "priority": "high"}
CALLS = {
    "Codex": [
        ("exec_command", {"cmd": f"cat {SKILL_FILE}"}),
        ("update_plan", {"plan": [{"step": PLAN, "status": "in_progress"}]}),
        *(("exec_command", {"cmd": read}) for read in READS),
    ],
    "opencode": [
        ("skill", {"name": "triage"}),
        ("todowrite", {"todos": [TODO]}),
        *(("bash", {"command": read, "description": "Read a log"}) for read in READS),
    ],
    # It has one tool, and loads neither rules nor skills by itself.
    "mini-swe-agent": [
        ("bash", {"command": command})
        for command in (
            "cat AGENTS.md",
            f"cat {SKILL_FILE}",
            f"echo '{PLAN}' > PLAN.md",
            *READS,
            "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
        )
    ],
}


@pytest.fixture
def project(tmp_path):
    choose, folder = random.Random(0), tmp_path / "project"
    files = {
        "AGENTS.md": f"# Rules\n\n{RULE}\n",
        SKILL_FILE: f"---\nname: triage\ndescription: How to read logs\n---\n\n{SKILL}\n"
        + "".join(
            f"Check {number}: compare the shard with its neighbour.\n" for number in range(30)
        ),
    }
    for number in range(LOGS):
        lines = [f"shard {choose.randrange(999)} retried {n} times, then slept" for n in range(80)]
        files[f"logs/{number}.log"] = "\n".join([*lines, f"end of log {number}."])
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    subprocess.run(["git", "init", "-q", folder], check=True)
    return folder


async def work(rig, project, agent, heading):
    """The model, after the agent has run the script under `heading` to its end."""
    model = ScriptedModel(await rig.tokenizer(), WINDOW, CALLS[agent])
    (files, _), (_, script) = recipe(agent), recipe(heading)
    status, output = await run(agent, files, script, await model.behind_gateway(rig), project)
    assert status == 0, output[-4000:]
    assert f"end of log {LOGS - 1}." in model.prompts[-1].text, output[-4000:]
    assert model.refused == 0
    print(f"{heading}: {model}")
    return model


def kept(model):
    return {text for text in (TASK, RULE, SKILL, PLAN) if text in model.prompts[-1].text}


@pytest.mark.parametrize("agent", CALLS)
async def test_an_agent_keeps_its_instructions_and_its_cache(rig, project, agent):
    model = await work(rig, project, agent, agent)
    assert model.steps >= 3
    assert kept(model) == {TASK, RULE, SKILL, PLAN}
    assert ASIDE not in model.prompts[-1].text
    assert model.hit_rate > 0.8


@pytest.mark.parametrize(("agent", "left"), [("Codex", {TASK, RULE}), ("opencode", {RULE})])
async def test_an_agent_compacts_if_its_limit_is_below_the_budget(rig, project, agent, left):
    model = await work(rig, project, agent, f"Let {agent} compact")
    assert len(model.asides) >= model.steps >= 3
    assert ASIDE in model.prompts[-1].text
    assert kept(model) == left


async def test_a_refusal_ends_a_run_of_codex(rig, project):
    model = ScriptedModel(await rig.tokenizer(), WINDOW, CALLS["Codex"])
    url = await model.behind_gateway(rig, context_budget={"mode": "reject"})
    status, output = await run("Codex", *recipe("Codex"), url, project)
    assert status != 0
    assert "out of room in the model's context window" in output[-2000:]
    assert model.asides == []
