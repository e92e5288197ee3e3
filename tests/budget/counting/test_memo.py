import weakref
from itertools import cycle

from budget.history import History
from budget.memo import IDLE_SECONDS, Memo
from budget.usage import PoolWeights


def test_a_result_is_made_once_for_each_owner():
    memo, made = Memo(), []
    for owner in ("a", "a", "b"):
        assert memo.get(owner, "size", ["text"], lambda: made.append(1) or 0) == 0
    assert len(made) == 2


def test_what_is_in_use_stays_and_the_rest_is_bounded():
    memo = Memo(max_bytes=100_000)
    memo.put("hot", b"kept")
    for key in range(1000):
        memo.put(key, bytes(1000))
        assert memo.find("hot") == b"kept"
    assert memo.find(999) is not None
    assert not any(memo.find(key) for key in range(900))


def talk(memo, clock, conversations, turns):
    """Each turn takes a second, and adds 1 MiB to each conversation. Returns the new keys."""
    ids, keys = bytes(1 << 20), []
    for turn in range(turns):
        clock[0] += 1
        memo.find_all(keys)
        for conversation in conversations:
            keys.append((conversation, turn))
            memo.put(keys[-1], ids)
    return keys


def test_conversations_that_have_ended_do_not_fill_the_memo():
    clock = [0.0]
    memo = Memo(clock=lambda: clock[0])
    ended = talk(memo, clock, range(30), turns=10)
    clock[0] += IDLE_SECONDS
    for number in range(30, 70):
        clock[0] += 60
        ended += talk(memo, clock, [number], turns=10)
    kept = [key for key in ended if memo.find(key)]
    assert 90 < len(kept) <= 96
    assert kept == ended[-len(kept) :]


def test_conversations_in_use_may_fill_the_memo_however_old_they_are():
    clock = [0.0]
    memo = Memo(clock=lambda: clock[0])
    keys = talk(memo, clock, range(30), turns=10)
    for number in range(30, 40):
        clock[0] += IDLE_SECONDS - 10
        talk(memo, clock, [number], turns=1)
        assert len(memo.find_all(keys)) == 300


def test_a_value_larger_than_the_bound_is_not_kept():
    memo = Memo(max_bytes=1000)
    memo.put("large", bytes(1000))
    assert memo.find("large") is None


def test_what_a_value_holds_counts_towards_the_bound():
    memo, text = Memo(max_bytes=10_000), "x" * 10_000
    for value in ((text,), frozenset([text]), {1: [text]}, PoolWeights((0,) * 1000, 0)):
        memo.put("large", value)
        assert memo.find("large") is None


def test_views_keep_their_results_apart_within_one_bound():
    memo = Memo(max_bytes=100_000)
    first, second = memo.view(), memo.view()
    assert first.get("a", "name", "", lambda: "first") == "first"
    assert second.get("a", "name", "", lambda: "second") == "second"
    assert first.get("a", "name", "", lambda: "again") == "first"
    for number in range(100):
        second.get("a", "text", number, lambda: bytes(1000))
    assert first.get("a", "name", "", lambda: "again") == "again"


def test_a_result_does_not_keep_its_owner_alive():
    class Counter:
        pass

    memo, owner = Memo(), Counter()
    memo.get(owner, "size", "text", lambda: 1)
    alive = weakref.ref(owner)
    del owner
    assert alive() is None


def test_a_growing_conversation_takes_the_state_of_its_last_request():
    memo, taken = Memo(), []
    for texts in ("a", "abc", "abcdefg", "abcdefg", "aBcdefghi", "abc"):
        roles = cycle(("user", "assistant"))
        history = History([{"role": next(roles), "content": text} for text in texts])
        taken.append(memo.take("owner", "text", history, history.request_ends))
        memo.store("owner", "text", history, len(texts), texts)
    assert taken == [(0, None), (1, "a"), (3, "abc"), (7, "abcdefg"), (0, None), (0, None)]
