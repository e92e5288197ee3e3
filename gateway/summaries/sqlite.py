"""The summary store of one machine is a SQLite table that evicts the least recently used."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import RLock

from gateway.base.state_folder import state_folder
from gateway.config.summary_store import StoreConfig
from gateway.summaries.store import FORMAT_VERSION, TIMEOUT_SECONDS, StoreError

_TABLE = f"summaries_v{FORMAT_VERSION}"
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS {_TABLE} (key TEXT PRIMARY KEY, used_at REAL, value TEXT);
CREATE INDEX IF NOT EXISTS {_TABLE}_used_at ON {_TABLE} (used_at);
"""
_READ = f"UPDATE {_TABLE} SET used_at = ? WHERE key = ? AND used_at > ? RETURNING value"
_EXPIRE = f"DELETE FROM {_TABLE} WHERE used_at <= ?"
_ADD = f"""
INSERT INTO {_TABLE} VALUES (?, ?, ?)
ON CONFLICT DO UPDATE SET used_at = excluded.used_at RETURNING value
"""
_EVICT = f"""
DELETE FROM {_TABLE} WHERE key IN (
    SELECT key FROM {_TABLE} ORDER BY used_at LIMIT max(0, (SELECT count(*) FROM {_TABLE}) - ?)
)
"""


class SqliteStore:
    def __init__(self, config: StoreConfig) -> None:
        self._config = config
        self._lock = RLock()
        self._database: sqlite3.Connection | None = None

    def read(self, keys: Sequence[str]) -> list[str | None]:
        now = time.time()
        oldest = now - self._config.idle_seconds
        with self._transaction() as database:
            found = [database.execute(_READ, (now, key, oldest)).fetchall() for key in keys]
        return [rows[0][0] if rows else None for rows in found]

    def set_if_absent(self, key: str, value: str) -> str:
        now = time.time()
        with self._transaction() as database:
            database.execute(_EXPIRE, (now - self._config.idle_seconds,))
            ((stored,),) = database.execute(_ADD, (key, now, value)).fetchall()
            database.execute(_EVICT, (self._config.max_entries,))
        return str(stored)

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()
                self._database = None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """The wait for this process's other calls and the wait for the file share one timeout."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        if not self._lock.acquire(timeout=TIMEOUT_SECONDS):
            raise StoreError("database is locked")
        try:
            seconds = max(0, deadline - time.monotonic())
            with self._database or self._connect(seconds) as database:
                database.execute(f"PRAGMA busy_timeout = {round(seconds * 1000)}")
                yield database
        except (sqlite3.Error, OSError) as error:
            self.close()
            raise StoreError(str(error)) from None
        finally:
            self._lock.release()

    def _connect(self, timeout_seconds: float) -> sqlite3.Connection:
        path = (self._config.path or state_folder() / "summaries.sqlite").expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(0o600)  # it holds what users have said
        self._database = sqlite3.connect(path, timeout_seconds, check_same_thread=False)
        self._database.executescript(_SCHEMA)
        return self._database
