"""A conversation that is parsed entry by entry gives what a parse of the whole body does."""

import json
import tracemalloc
from random import Random

import msgspec
import pytest

from budget.memo import Memo
from gateway.base.errors import ApiError
from gateway.request.body import parse_body
from gateway.request.entries import parse_conversation
from gateway.request.values import MAX_DEPTH

ENTRIES = [
    json.dumps({"role": "user", "content": f"Question {n}. " * 80}).encode() for n in range(30)
]
ODD_VALUES = (
    *(b"null", b"1.0", b"1e400", b"9" * 30, b'"\\ud83d"', b'"\xff"', b'"\n"', b"NaN", b"[1,]"),
    *(b'{"a":1,"a":2}', b'{"uuid":"a"}', b'[{"type":"document"}]', b'{"type":[]}'),
    *(b"[" * depth + b"]" * depth for depth in (*range(MAX_DEPTH - 3, MAX_DEPTH + 1), 10**5)),
)


def body(entries, fields=b""):
    return b'{"model":"m","messages":[%s]%s}' % (b",".join(entries), fields)


def outcome(parse, *arguments):
    try:
        parsed = parse(*arguments)
    except ApiError as error:
        return error.status, str(error)
    return parsed.raw, json.dumps(parsed.fields), parsed.contents


def assert_alike(raw, memo):
    for _ in ("cold", "warm"):
        assert outcome(parse_conversation, raw, "messages", memo, "") == outcome(parse_body, raw)


@pytest.mark.parametrize("value", ODD_VALUES, ids=lambda value: f"{value[:8]}{len(value)}")
def test_an_odd_value_is_read_or_refused_alike_wherever_it_stands(value):
    memo = Memo()
    for place in (0, 12, 30):
        for entry in (value, b'{"content":%s}' % value):
            assert_alike(body([*ENTRIES[:place], entry, *ENTRIES[place:]]), memo)
    for name in (b"tools", b"messages", b"cache_salt", b"stream"):
        assert_alike(body(ENTRIES, b',"%s":%s' % (name, value)), memo)
    assert_alike(b'{"messages":[%s],"messages":[1]}' % value, memo)


@pytest.mark.parametrize("form", ['{"%s":"a"}', '{"type":"%s"}'])
@pytest.mark.parametrize("word", ["uuid", "x-warmgate-pool", "document", "search_result"])
def test_what_the_gateway_edits_is_found_however_it_is_escaped(form, word):
    def rare(spelling):
        raw = body([(form % spelling).encode(), *ENTRIES])
        return parse_conversation(raw, "messages", Memo(), "").contents.rare

    is_edited = ("type" in form) == (word in ("document", "search_result"))
    assert rare(word) == ({word} if is_edited else set())
    for place, letter in enumerate(word):
        for escape in (f"\\u{ord(letter):04x}", f"\\u{ord(letter):04X}"):
            assert rare(word[:place] + escape + word[place + 1 :]) == rare(word)


def test_a_damaged_body_is_read_or_refused_alike():
    dice, memo, whole = Random(1), Memo(), body(ENTRIES, b',"tools":[{"a":[1]}],"stream":"true"')
    assert_alike(b"\xef\xbb\xbf" + whole, memo)
    for _ in range(500):
        place = dice.randrange(len(whole))
        inserted = bytes(dice.choices(b'{}[]",:\\ 1\xc3', k=dice.randrange(3)))
        assert_alike(whole[:place] + inserted + whole[place + dice.randrange(3) :], memo)


@pytest.mark.parametrize("separator", [b",", b" ,\r\n\t "])
def test_a_growing_conversation_shares_its_entries_however_it_is_spaced(separator):
    memo, firsts = Memo(), []
    for length in range(1, 150, 3):
        entries = (ENTRIES * 5)[:length]
        raw = b'{"seed":%d, "messages" : [ %s ]}' % (7**length % 10**9, separator.join(entries))
        assert_alike(raw, memo)
        firsts.append(parse_conversation(raw, "messages", memo, "").fields["messages"][0])
    assert all(first is firsts[-1] for first in firsts[5:])


def test_a_list_of_the_same_name_elsewhere_is_not_taken_for_the_entries():
    memo, entries = Memo(), b",".join(ENTRIES)
    for form in (
        b'{"messages":[%s]}',
        b'{"metadata":{"messages":[%s]},"messages":[1]}',
        b'{"a\\"messages":[%s],"messages":[]}',
        b'{"messages":[%s],"messages":["last"]}',
        b'{"messages":[%s,]}',
        b'[{"messages":[%s]}]',
    ):
        assert_alike(body(ENTRIES), memo)
        assert_alike(form % entries, memo)


def test_entries_do_not_take_the_room_of_what_saves_more():
    memo = Memo(max_bytes=1_000_000)
    for key in range(60):
        memo.put(key, bytes(10_000))
    for tenant in range(30):
        parse_conversation(body(ENTRIES), "messages", memo, tenant)
    assert all(map(memo.find, range(60)))


def test_entries_are_shared_only_within_a_tenant_and_its_salt():
    memo = Memo()

    def first_entry(tenant, salt, after=b""):
        raw = body(ENTRIES, (salt and b',"cache_salt":"%s"' % salt) + after)
        return parse_conversation(raw, "messages", memo, tenant).fields["messages"][0]

    first = first_entry("red", b"a")
    assert first_entry("red", b"a") is first
    assert first_entry("red", b"b") is not first
    assert first_entry("blue", b"a") is not first
    assert first_entry("red", b"c", b',"user":"%s"' % (b"x" * 5000)) is not first_entry("red", b"")


@pytest.mark.parametrize("word", ["word ", "слово ", "词语", "🙂"])
def test_shared_entries_stay_within_the_bound_once_they_have_been_sent(word):
    memo, entries = Memo(max_bytes=2_000_000), [msgspec.json.encode({"content": word * 1000})] * 20
    tracemalloc.start()
    for tenant in range(30):
        msgspec.json.encode(parse_conversation(body(entries), "messages", memo, tenant).fields)
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 500_000 < held_bytes < 1_500_000
