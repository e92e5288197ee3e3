"""A newest result that is too large by itself."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.budget.chats import fit, log, opening, rows, say, tool_round
from tests.budget.checks import extends


def shrunk(result, budget=2000):
    fitted = fit(opening() + tool_round(0, result), budget)
    assert fitted.prompt.tokens <= budget
    notice, _, rest = fitted.request["messages"][-1]["content"].partition("\n")
    missing, total, unit = re.match(r"\[Shortened to fit: (\d+) of (\d+) (\w+)", notice).groups()
    return int(missing), int(total), unit, rest


def test_a_list_keeps_whole_items_from_both_ends():
    items = json.loads(rows(1000))
    missing, total, unit, rest = shrunk(rows(1000))
    kept = json.loads(rest)
    assert (missing, total, unit) == (1000 - len(kept), 1000, "items")
    assert (kept[0], kept[-1]) == (items[0], items[-1])
    assert all(item in items for item in kept)


def test_an_object_keeps_its_small_members():
    rest = shrunk(json.dumps({"id": 2**70, "rows": json.loads(rows(1000)), "next": "p2"}))[3]
    kept = json.loads(rest)
    assert (kept["id"], kept["next"]) == (2**70, "p2")
    assert 10 < len(kept["rows"]) < 1000


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_log_keeps_whole_lines_from_both_ends(newline):
    lines = log(1000).splitlines()
    missing, total, unit, rest = shrunk(newline.join(lines))
    kept = [line for line in rest.splitlines() if line in lines]
    assert (missing, total, unit) == (1000 - len(kept), 1000, "lines")
    assert (kept[0], kept[-1]) == (lines[0], lines[-1])
    assert len(rest.splitlines()) == len(kept) + 1


def test_one_long_line_keeps_its_ends():
    _, _, unit, rest = shrunk("开始" + "北京的酒店很多，" * 2000 + "结束")
    assert (unit, rest[:2], rest[-2:]) == ("characters", "开始", "结束")


def test_what_is_kept_scales_with_the_window():
    small, large = (len(shrunk(log(2000), budget)[3]) for budget in (2000, 8000))
    assert large > 3.5 * small > 2000


def test_parallel_results_share_the_room_and_small_ones_stay_whole():
    got = fit(opening() + tool_round(0, log(900), "42 files", rows(900)), 2000).request
    first, second, third = (message["content"] for message in got["messages"][-3:])
    assert second == "42 files"
    assert 0.5 < len(first) / len(third) < 3


def test_the_next_turn_extends_a_prompt_with_a_shrunk_result():
    messages = opening() + tool_round(0, log(2000))
    later = [*messages, say("assistant", "Found it."), say("user", "Good.")]
    assert extends(fit(messages, 2000).request, fit(later, 2000).request)


VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=30),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=8,
)


@settings(max_examples=25)
@given(VALUES, st.booleans())
def test_json_stays_json(value, as_object):
    items = [[number, value] for number in range(400)]
    json.loads(shrunk(json.dumps(dict(items) if as_object else items), 800)[3])
