"""A record is true, says whether the call failed, and holds what later turns may need."""

import json

import pytest

from tests.budget.chats import fit, log, opening, prose, say, tool_round
from tests.budget.checks import all_text


def loop(rounds):
    return [m for n in range(rounds) for m in tool_round(n, log(60, n), name="other")]


def record(result):
    fitted = fit(opening() + tool_round(900, result, name="run") + loop(6), 3500)
    assert fitted.messages[3]["content"].startswith("[run ran; its result was removed.")
    return fitted.messages[3]["content"].removeprefix("[run ran; its result was removed.")


def test_a_commands_envelope_leaves_its_failure_and_no_noise():
    envelope = "Chunk ID: 57047e\nWall time: 0.4 seconds\nProcess exited with code 2\n"
    result = f"{envelope}Original token count: 2388\nOutput:\n{prose(300)} in src/app.py"
    assert record(result) == " Failed: exit code 2. Mentioned: src/app.py]"


@pytest.mark.parametrize(
    ("result", "note"),
    [
        ("<returncode>127</returncode>\n{}", " Failed: exit code 127.]"),
        ("Exit code: 0\n{}", "]"),
        ("{}\nCommand failed with exit code 1", " Failed: exit code 1.]"),
        ('{{"exit_code": 3, "output": "{}"}}', " Failed: exit code 3."),
        ('{{"error": null, "text": "{}"}}', "]"),
        ('{{"success": false, "text": "{}"}}', " Failed: “"),
        ("Error: no such order. {}", " Failed: “Error: no such order."),
        ("Error calling refund: no such order.\n{}", " Failed: “Error calling"),
        ("ValueError: bad date\n{}", " Failed: “ValueError"),
        ('{{"errors": [{{"message": "{}"}}]}}', " Failed: “"),
    ],
)
def test_a_failure_is_noted_and_a_success_is_not(result, note):
    assert record(result.format(prose(300))).startswith(note)


@pytest.mark.parametrize(
    "start",
    [
        '{"order": "A1", "return_status": 2}',
        '{"return_code": 200}',
        "if child.returncode == 1:",
        "# exit code 2 means bad usage",
        "Error handling in Go",
    ],
)
def test_a_result_that_only_speaks_of_failure_has_not_failed(start):
    assert "Failed" not in record(f"{start}\n{prose(300)}")


def test_folded_calls_say_how_many_failed():
    results = [f"Exit code: {code}\n{prose(99)}" for code in (1, 0, 2)]
    rounds = [m for n, r in enumerate(results) for m in tool_round(900 + n, r, name="make")]
    text = all_text(fit(opening() + rounds + loop(80), 2500).request)
    assert "make ran 3 times. Failed 2 times, last: exit code 2." in text


def test_prose_and_source_code_give_no_identifiers():
    source = "# Copyright 2019-2024. If s/he and/or they ask, e.g. on the 3rd:\n"
    source += "try:\n    pass\nexcept KeyError: pass\n"
    assert record(source + prose(300)) == " Mentioned: KeyError]"


@pytest.mark.parametrize("later_turns", [6, 40])
def test_a_customers_own_fields_outlast_the_items_of_a_list(later_turns):
    orders = [{"sku": f"S{n}Q", "colour": "green", "price": n} for n in range(40)]
    user = {"id": "u_5521", "first_name": "Imke", "email": "imke@example.com", "orders": orders}
    messages = opening() + tool_round(900, json.dumps(user), name="get_user")
    for number in range(later_turns):
        messages += [say("assistant", prose(200, number)), say("user", "Go on.")]
    text = all_text(fit(messages, 1200).request)
    assert "S7Q" not in text or "S39Q" not in text
    assert all(fact in text for fact in ("u_5521", "Imke", "imke@example.com"))
