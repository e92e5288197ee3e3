import weakref

from budget.memo import Memo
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


def test_a_growing_list_gets_what_was_made_of_its_start():
    memo, given = Memo(), []
    for items, known in (([1, 2], 0), ([1, 2, 3], 2), ([1, 2, 3, 4], 3), ([1, 20, 3], 2)):
        memo.extend("a", "sum", items, known, lambda was, x=items: given.append(was) or sum(x))
    assert given == [None, 3, 6, None]
