import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

import pytest
from pydantic import ValidationError

from gateway.config.summary_store import StoreConfig
from gateway.summaries.sqlite import SqliteStore
from gateway.summaries.store import StoreError
from tests.gateway.summaries.stores import assert_first_writer_wins, assert_least_recently_used_goes


@pytest.fixture
def path(tmp_path):
    return tmp_path / "summaries.sqlite"


@pytest.fixture
def store(path):
    with ExitStack() as stack:
        yield lambda **more: stack.enter_context(
            closing(SqliteStore(StoreConfig(path=path, **more)))
        )


def test_the_first_writer_wins_and_only_the_owner_may_read(store, path):
    assert_first_writer_wins(store(), store())
    assert path.stat().st_mode & 0o077 == 0


def test_it_is_bounded(store):
    assert_least_recently_used_goes(store(max_entries=3))


def test_expiry_counts_from_the_last_use(store, monkeypatch):
    entries, start = store(idle_seconds=100), time.time()
    entries.set_if_absent("used", "x")
    entries.set_if_absent("idle", "x")
    monkeypatch.setattr(time, "time", lambda: start + 80)
    entries.read(["used"])
    monkeypatch.setattr(time, "time", lambda: start + 160)
    assert entries.read(["used", "idle"]) == ["x", None]
    assert entries.set_if_absent("idle", "y") == "y"


def test_another_format_is_neither_read_nor_harmed(store, path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("CREATE TABLE summaries_v2 AS SELECT 'a' AS key, 'new' AS value")
        assert store().set_if_absent("a", "old") == "old"
        assert database.execute("SELECT value FROM summaries_v2").fetchall() == [("new",)]


def test_calls_on_a_locked_file_time_out_together_and_not_in_turn(store, path):
    entries = store()
    entries.set_if_absent("a", "x")
    with (
        closing(sqlite3.connect(path, isolation_level=None)) as other,
        ThreadPoolExecutor(16) as threads,
    ):
        other.execute("BEGIN EXCLUSIVE")
        calls = [threads.submit(entries.read, ["a"]) for _ in range(16)]
        _, waiting = wait(calls, timeout=8)  # in turn, they would take 16 s
        other.execute("COMMIT")
    assert not waiting
    assert {str(call.exception()) for call in calls} == {"database is locked"}
    assert entries.read(["a"]) == ["x"]


def test_a_file_that_is_no_database_is_left_as_it_is(store, path):
    path.write_text("notes " * 100)
    with pytest.raises(StoreError, match="not a database"):
        store().read(["a"])
    assert path.read_text() == "notes " * 100


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"url": "http://127.0.0.1"}, "valkey://"),
        ({"url": "valkey://:word@127.0.0.1"}, "the key `password`"),
        ({"url": "valkey://127.0.0.1", "path": "a"}, "not both"),
    ],
)
def test_a_wrong_setting_says_what_is_right(settings, problem):
    with pytest.raises(ValidationError, match=problem):
        StoreConfig(**settings)
