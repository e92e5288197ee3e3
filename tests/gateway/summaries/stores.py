"""What must hold for both stores."""

from concurrent.futures import ThreadPoolExecutor


def assert_first_writer_wins(one, other):
    assert one.read(["a", "b"]) == [None, None]
    with ThreadPoolExecutor(4) as pool:
        winners = set(
            pool.map(lambda n: (one, other)[n % 2].set_if_absent("b", f"摘要 {n}"), range(8))
        )
    assert other.read(["a", "b"]) == [None, *winners]


def assert_least_recently_used_goes(store_of_three):
    for key in "abc":
        store_of_three.set_if_absent(key, key)
    store_of_three.read(["a"])
    store_of_three.set_if_absent("d", "d")
    assert store_of_three.read(list("abcd")) == ["a", None, "c", "d"]
