"""What goes, what stays, and what is said about it."""

import json
from itertools import pairwise

import pytest

from tests.budget.chats import (
    TOOLS,
    counter,
    fit,
    fitter,
    log,
    opening,
    prose,
    requests,
    rows,
    say,
    tool_round,
)
from tests.budget.checks import all_text, assert_pairs_whole, assert_sound, calls, steps_among


def loop(rounds, lines=20):
    return [m for n in range(rounds) for m in tool_round(n, log(lines, n))]


def test_one_long_tool_loop_keeps_its_task_and_its_prefix():
    served, messages = fitter(4000), opening() + loop(100)
    fits = [served.fit(request, counter()) for request in requests(messages, tools=TOOLS)]
    for fitted, request in zip(fits, requests(messages), strict=True):
        assert fitted.prompt.tokens <= 4000
        assert fitted.request["messages"][:2] == opening()
        assert fitted.request["messages"][-2:] == request["messages"][-2:]
        assert_pairs_whole(fitted.request)
    assert 2 <= steps_among(fits) <= 22
    kept_prefix = sum(b.prompt.ids[: a.prompt.tokens] == a.prompt.ids for a, b in pairwise(fits))
    assert kept_prefix == 100 - steps_among(fits)


def test_results_go_before_replies():
    fitted = fit(opening() + loop(8, lines=60), 4000)
    assert [cut.step for cut in fitted.cuts] == ["clear_tool_results"]
    assert len(calls(fitted.request)) == 8
    assert fitted.request["messages"][3]["content"].startswith(
        "[The result from search was removed."
    )


def test_parallel_calls_go_or_stay_with_all_their_results():
    messages = opening()
    for number in range(12):
        messages += tool_round(number, *[log(4, f"{number}/{n}") for n in range(10)])
    fitted = fit(messages, 2500)
    assert_sound({"messages": messages}, fitted, 2500, counter())
    assert 0 < len(calls(fitted.request)) < 120
    assert fitted.request["messages"][-11:] == messages[-11:]


def test_a_write_and_its_identifiers_outlive_their_turn():
    receipt = json.dumps({"refund_id": "RF-20931", "status": "done", "note": prose(200)})
    write = tool_round(900, receipt, name="refund", arguments='{"order": "W8812345"}')
    text = all_text(fit(opening() + write + loop(150), 3000).request)
    assert prose(200) not in text
    for fact in ("refund was called once", "RF-20931", "W8812345"):
        assert fact in text


def test_an_error_line_stays_in_the_record():
    failure = f"{log(80)}\nValueError: no column named total\n{log(80, 1)}"
    fitted = fit(opening() + tool_round(900, failure) + loop(8), 3000)
    assert "ValueError: no column named total" in fitted.request["messages"][3]["content"]
    assert len(fitted.request["messages"][3]["content"]) < 300


def test_command_output_in_a_user_message_is_cleared_and_the_words_beside_it_stay():
    messages = opening()
    for number in range(20):
        output = f"<output>\n{log(30, number)}\n</output>\nAvoid option {number}."
        messages += [say("assistant", "Next command."), say("user", output)]
    fitted = fit(messages, 3000)
    assert fitted.request["messages"][-1] == messages[-1]
    assert log(30, 0) not in all_text(fitted.request)
    assert all(f"Avoid option {number}." in all_text(fitted.request) for number in range(20))
    assert fitted.pools()["tool_results"].original_tokens > 0.8 * fitted.original_tokens


def test_a_pasted_file_goes_only_when_nothing_else_is_left():
    paste = say("user", f"Look at this.\n```\n{log(150)}\n```\nKeep the header.")
    messages = [*opening(), say("assistant", "Show me."), paste, *loop(30)]
    assert log(150) in all_text(fit(messages, 4000).request)
    tight = all_text(fit(messages, 1200).request)
    assert log(150) not in tight
    assert "Look at this." in tight
    assert "Keep the header." in tight


def test_an_early_prohibition_survives_many_steps_word_for_word():
    messages = [*opening(), say("assistant", "Yes."), say("user", "Do not touch billing.py.")]
    for number in range(200):
        messages += [say("assistant", prose(80, number)), say("user", "Go on.")]
    assert "Do not touch billing.py." in all_text(fit(messages, 3000).request)


def test_arguments_are_kept_whole_or_go_with_their_round():
    messages = opening()
    for number in range(20):
        arguments = json.dumps({"path": f"f{number}.py", "text": log(40, number)})
        messages += tool_round(number, "ok", name="write", arguments=arguments)
    kept = calls(fit(messages, 3000).request)
    assert 0 < len(kept) < 20
    assert kept == calls({"messages": messages})[-len(kept) :]


def test_a_past_call_with_broken_arguments_is_counted_and_cut_like_any_other():
    broken = tool_round(900, "error", arguments='{"path": "src/a')
    for messages in (opening() + broken + loop(40), opening() + loop(40) + broken):
        fitted = fit(messages, 2000)
        assert fitted.cuts
        assert_sound({"messages": messages}, fitted, 2000, counter())


@pytest.mark.parametrize("kind", ["image_url", "audio_url", "input_audio", "video_url"])
@pytest.mark.parametrize(("budget", "pools"), [(1500, {}), (9000, {"tool_results": 1500})])
def test_old_images_audio_and_video_are_cleared_like_results(kind, budget, pools):
    messages = opening()
    for number in range(12):
        attachment = {"type": kind, kind: {"url": f"data:;base64,{number}"}}
        messages += [say("assistant", "Click."), say("user", [attachment])]
    got = fit(messages, budget, config={"pools": pools}).messages
    assert got[3]["content"] == [{"type": "text", "text": "[An attachment was removed.]"}]
    assert got[-1] == messages[-1]


def test_unknown_fields_and_their_order_survive_a_cut():
    messages = opening() + loop(8, lines=60)
    messages[3] = {"z": 1, **messages[3], "a": 2}
    got = fit(messages, 4000, zeta={"b": 1, "a": 2}).request
    assert list(got) == ["messages", "zeta"]
    assert list(got["messages"][3]) == list(messages[3])
    assert got["messages"][3] != messages[3]


def test_the_output_limit_does_not_move_the_cut():
    messages = opening() + tool_round(900, rows(100)) + loop(20)
    cuts = [fit(messages, 3000, max_tokens=n).request["messages"] for n in (1, 500, 100_000)]
    assert cuts[0] == cuts[1] == cuts[2] != messages
