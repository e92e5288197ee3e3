"""The usage store of one machine is a SQLite file, which several gateways may share."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from gateway.request.charge import Charge
from gateway.usage.store import FORMAT_VERSION, Batch, Row, StoreError

_TIMEOUT_SECONDS = 5
_USAGE, _WRITERS = f"usage_v{FORMAT_VERSION}", f"writers_v{FORMAT_VERSION}"
_FIGURES = Charge._fields
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS {_USAGE} (
    period, tenant, key, model, {", ".join(_FIGURES)}, PRIMARY KEY (period, tenant, key, model)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS {_WRITERS} (writer PRIMARY KEY, number) WITHOUT ROWID;
"""
_ADVANCE = f"""
INSERT INTO {_WRITERS} VALUES (?, ?)
ON CONFLICT DO UPDATE SET number = excluded.number WHERE number < excluded.number
"""
_ADD = f"""
INSERT INTO {_USAGE} VALUES (?, ?, ?, ?{", ?" * len(_FIGURES)})
ON CONFLICT DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in _FIGURES)}
"""
_READ = f"""
SELECT tenant, key, model, {", ".join(f"sum({name})" for name in _FIGURES)}
FROM {_USAGE} WHERE period IN ({{}}) GROUP BY tenant, key, model
"""


class SqliteStore:
    """Each call has a connection of its own. Only a write makes the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.address = str(path)

    def add(self, batch: Batch) -> None:
        with self._reporting():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(self._connect()) as database, database:
                if database.execute(_ADVANCE, (batch.writer, batch.number)).rowcount:
                    added = ((table, *row, *charge) for table, row, charge in batch.additions())
                    database.executemany(_ADD, added)

    def read(self, tables: Sequence[str]) -> dict[Row, Charge]:
        with self._reporting():
            if not self._path.exists():
                return {}
            with closing(self._connect()) as database:
                found = database.execute(_READ.format(", ".join("?" * len(tables))), tables)
                return {Row(*values[:3]): Charge(*values[3:]) for values in found}

    def may_evict(self) -> bool:
        return False

    def close(self) -> None:
        pass

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path, _TIMEOUT_SECONDS)
        try:
            database.executescript(_SCHEMA)
        except sqlite3.Error:
            database.close()
            raise
        return database

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"{self._path}: {cause}") from None
