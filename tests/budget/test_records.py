"""A record is true, quotes what a result said, and holds what later turns may need."""

import json

import pytest

from tests.budget.chats import fit, log, opening, prose, rows, say, tool_round
from tests.budget.checks import all_text


def loop(rounds):
    return [m for n in range(rounds) for m in tool_round(n, log(60, n), name="other")]


def record(result, **fields):
    reply, answer = tool_round(900, result, name="run")
    fitted = fit([*opening(), reply, answer | fields, *loop(6)], 3500)
    opening_words, _, notes = fitted.messages[3]["content"].partition(" from run was removed.")
    assert opening_words == ("[The error" if fields or "isError" in result else "[The result")
    return notes


def folded(*rounds):
    messages = [*opening(), *(m for turn in rounds for m in turn), *loop(80)]
    return fit(messages, 2500).messages[2]["content"]


def test_a_commands_envelope_leaves_its_status_and_no_noise():
    envelope = "Chunk ID: 57047e\nWall time: 0.4 seconds\nProcess exited with code 2\n"
    result = f"{envelope}Original token count: 2388\nOutput:\n{prose(300)} in src/app.py"
    assert record(result) == " Output: “Process exited with code 2”. Mentioned: src/app.py]"


@pytest.mark.parametrize(
    ("result", "quoted"),
    [
        ("<returncode>127</returncode>\n{}", "<returncode>127</returncode>”"),
        ("1 2 3\n{}\nCommand failed with exit code 1", "Command failed with exit code 1”"),
        ('{{"exit_code": 3, "output": "{}"}}', '{"exit_code": 3'),
        ('{{"success": false, "text": "{}"}}', '{"success": false'),
        ("Error: no such order. {}", "Error: no such order."),
        ("ValueError: bad date\n{}", "ValueError: bad date"),
        ('{{"errors": [{{"message": "{}"}}]}}', '{"errors": '),
        ("No se pudo cobrar la tarjeta.\n{}", "No se pudo cobrar la tarjeta.”"),
        ("カードの有効期限が切れています。\n{}", "カードの有効期限が切れています。”"),
        ("09:14 the export job exited with code 3\n{}", "09:14 the export job exited with code 3”"),
    ],
)
def test_a_record_quotes_how_a_result_ended_and_concludes_nothing(result, quoted):
    assert record(result.format(prose(300))).startswith(f" Output: “{quoted}")


@pytest.mark.parametrize(
    "start",
    ["Exit code: 0", '{"order": "A1", "return_status": 2}', "if child.returncode == 1:"],
)
def test_a_result_that_tells_of_no_failure_is_not_quoted(start):
    assert "Output" not in record(f"{start}\n{prose(300)}")


def test_a_long_result_keeps_its_error_flag():
    assert record(f"0x1f\n{prose(700)}", is_error=True).startswith(" Output: “0x1f")
    wrapped = {
        "content": [{"type": "text", "text": f"Card expired. {prose(700)}"}],
        "isError": True,
    }
    assert record(json.dumps(wrapped)).startswith(" Output: “Card expired.")


def test_folded_calls_keep_their_errors_and_short_results():
    reply, flagged = tool_round(903, "E_QUOTA", name="make", arguments='{"target": "docs"}')
    text = folded(
        tool_round(900, f"Exit code: 2\n{prose(120)}", name="make"),
        tool_round(901, "3 passed, 0 failed", name="make"),
        tool_round(902, "0 passed, 3 failed", name="make"),
        [reply, flagged | {"is_error": True}],
    )
    quotes = "“Exit code: 2”, “3 passed, 0 failed”, “0 passed, 3 failed”, “E_QUOTA” (to `docs`)."
    assert f"make was called 4 times, with 1 error. Output: {quotes}" in text


def test_results_that_differ_only_in_a_name_are_quoted_once_and_a_rare_one_too():
    saved = [tool_round(900 + n, f"The file src/f{n}.py was saved.", name="put") for n in range(40)]
    text = folded(tool_round(899, "Rechazado: no toques nada.", name="put"), *saved)
    assert "“Rechazado: no toques nada.”, “The file src/f39.py was saved.” (and 39 more" in text


def test_a_short_result_is_not_cleared():
    assert rows(4) in all_text(fit(opening() + tool_round(900, rows(4)) + loop(6), 3500).request)


def test_prose_and_source_code_give_no_identifiers():
    source = "# Copyright 2019-2024. If s/he and/or they ask, e.g. on the 3rd:\n"
    source += "try:\n    pass\nexcept KeyError: pass\n"
    assert record(source + prose(300)) == " Mentioned: KeyError]"


def test_words_with_a_hyphen_or_a_slash_are_identifiers_only_in_a_call():
    said = "A heads-up: I will send a follow-up on the color/size of order W8812345."
    text = folded(tool_round(900, "[]", text=said, arguments='{"branch": "dry-run"}'))
    assert "[Earlier replies were removed. Mentioned: W8812345\n" in text
    assert "dry-run" in text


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
