import json
from itertools import product

import pytest
import yaml

from gateway.offline.plan.trials import fewest
from tests.gateway.diagnostics.traffic import whole, write_lines
from tests.support.models import model_folder
from tests.support.rig import ask

QUICK = ("--requests", 100)
FULL_CACHES = ("--concurrency", 12, "--cache-tokens", 12_000, "--prefill-speed", 8000, *QUICK)


@pytest.fixture
def plan(warmgate, tmp_path):
    def run(values, *flags, config=None):
        if config is not None:
            (tmp_path / "config.yaml").write_text(config)
            flags += ("--config", tmp_path / "config.yaml")
        return warmgate("plan", write_lines(tmp_path / "in.jsonl", values), *flags)

    return run


def questions(number, words=1000):
    return [ask(f"{index} " + "word " * words) for index in range(number)]


def chosen(budget):
    return next(trial for trial in budget["trials"] if trial["workers"] == budget["workers"])


def test_the_search_finds_the_least_number_from_any_guess():
    for answer, guess, most in product(range(1, 40), (1, 2, 9, 30, 99), (1, 7, 33)):
        tried = []

        def suffices(number, tried=tried, answer=answer):
            tried.append(number)
            return number >= answer

        assert fewest(suffices, guess, most) == (answer if answer <= most else None)
        assert len(set(tried)) == len(tried) <= 11
        assert set(tried) <= set(range(1, most + 1))


def test_one_worker_waits_as_queueing_theory_says(plan):
    """M/D/1 at load 1/2 waits 1/2. Serving waiters as one batch adds a third to that."""
    flags = ("--rate", 0.5, "--prefill-speed", 200, "--decode-speed", 1e6, "--ttft", 60)
    (budget,) = plan(questions(5, 182), *flags, "--requests", 3000, "--json").json["budgets"]
    trial = chosen(budget)
    assert trial["mean_prefill_tokens"] == pytest.approx(200, abs=3)
    assert trial["workers"] == 1
    assert trial["requests_per_second"] == pytest.approx(0.5, rel=0.05)
    assert trial["mean_first_token_seconds"] == pytest.approx(1 + 2 / 3, rel=0.05)


def test_the_answer_meets_the_target_and_one_worker_fewer_does_not(plan):
    flags = ("--rate", 5, "--prefill-speed", 200, "--decode-speed", 1e6, "--ttft", 3)
    (budget,) = plan(questions(5, 186), *flags, "--requests", 600, "--json").json["budgets"]
    times = {trial["workers"]: trial["first_token_seconds"] for trial in budget["trials"]}
    assert budget["workers"] in (6, 7)  # the prefill alone occupies five
    assert times[budget["workers"]] <= 3 < times[budget["workers"] - 1]


def test_a_repeated_conversation_shares_only_its_common_opening(plan):
    system = {"role": "system", "content": "rule " * 1000}
    requests = [{"messages": [system, *each["messages"]]} for each in questions(2, 3000)]
    (budget,) = plan(requests, "--concurrency", 1, *QUICK, "--json").json["budgets"]
    assert chosen(budget)["hit_rate"] == pytest.approx(0.25, abs=0.01)


def test_a_recording_keeps_its_pauses(plan):
    messages = [{"role": ("user", "assistant")[n % 2], "content": f"Say {n}."} for n in range(9)]
    lines = [
        {"version": 1, "time": 1e9 + 50 * turn, "request": {"messages": messages[: 2 * turn + 1]}}
        for turn in range(5)
    ]
    found = plan(lines, "--concurrency", 40, "--requests", 1000, "--json").json
    present, *_ = found["budgets"]
    assert found["pause_seconds"] is None
    assert "are the recorded ones" in plan(lines, "--concurrency", 1, *QUICK).out
    assert chosen(present)["requests_per_second"] == pytest.approx(40 * 5 / 200, rel=0.05)


@pytest.mark.parametrize(
    "config",
    [
        "context_budget: {window: 16000, reserve_output: 900}",
        "context_budget: {window: 1000000}",
        json.dumps({"models": {"m": {"tokenizer": "MODEL", "context_budget": {"window": 16000}}}}),
    ],
)
def test_a_cheaper_budget_saves_workers_and_its_yaml_does_what_it_says(plan, config):
    traffic, flags = whole(3, turns=14), (*FULL_CACHES, "--ttft", 0.7, "--json")
    config = config.replace("MODEL", model_folder())
    present, *_, cheapest = plan(traffic, *flags, config=config).json["budgets"]
    assert cheapest["workers"] < present["workers"]
    assert cheapest["cut_requests"] > present["cut_requests"] == 0
    assert cheapest["refusals"] == {}

    settings, section = yaml.safe_load(config), yaml.safe_load(cheapest["yaml"])
    settings.get("models", {}).get("m", settings).update(
        section.get("models", {}).get("m", section)
    )
    assert section.keys() == settings.keys()
    pasted, *_ = plan(traffic, *flags, config=yaml.safe_dump(settings)).json["budgets"]
    for figure in ("window", "budget", "cut_requests", "facts"):
        assert pasted[figure] == cheapest[figure]


def test_the_output_has_the_answer_the_losses_and_the_yaml(plan):
    traffic, flags = whole(3, turns=14), (*FULL_CACHES, "--window", 16_000)
    budgets = plan(traffic, *flags, "--json").json["budgets"]
    result = plan(traffic, *flags)
    assert result.code == 0
    assert f"at 12 conversations at once takes {budgets[0]['workers']} workers." in result.out
    assert "Simulated from 42 requests" in result.out
    assert "assumed: --worker URL measures yours" in " ".join(result.out.split())
    assert len(budgets) == 4
    for budget in budgets[1:]:
        assert f"\n{budget['yaml']}\n" in result.out
        assert f"cuts {budget['cut_requests']} of 42 requests" in result.out


@pytest.mark.parametrize(("flags", "seconds"), [((), 1), (("--pause", 30), 30)])
def test_the_reports_name_the_pause(plan, tmp_path, flags, seconds):
    page, flags = tmp_path / "plan.html", (*flags, "--concurrency", 2, *QUICK)
    assert plan(questions(2), *flags, "--json").json["pause_seconds"] == seconds
    for report in (plan(questions(2), *flags, "--html", page).out, page.read_text()):
        assert f"A mean pause of {seconds} s is assumed" in report


def test_a_budget_that_saves_workers_by_refusing_is_marked(plan):
    config = "context_budget: {window: 3000, mode: reject}"
    out = plan(whole(3, turns=14), *FULL_CACHES, config=config).out
    assert "The present budget WORSE" in out
    assert "of 42 requests refused." in out
    assert "mode: trim" in out


def test_a_target_out_of_reach_is_said_to_be(plan):
    result = plan(questions(3), "--concurrency", 4, "--prefill-speed", 100, "--ttft", 1, *QUICK)
    assert result.code == 1
    assert "up to 4 workers cannot give a p95 time to first token of 1,000 ms" in result.out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "--concurrency N or --rate N"),
        (("--rate", 1, "--concurrency", 1), "--concurrency N or --rate N"),
        (("--rate", "nan"), "--rate"),
        (("--rate", 1, "--prefill-speed", "inf"), "finite"),
        (("--rate", 1, "--ttft", 0), "--ttft"),
        (("--rate", 1, "--worker", "gpu-1"), "a worker is a URL"),
        (("--rate", 1, "--window", 100), "every request is refused"),
        (("--rate", 100_000, "--pause", 3600), "plan for a part of the load"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(plan, flags, cause):
    result = plan(questions(2), *flags)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err
