"""The usage store that replicas share is a hash in Valkey for each table. None has an expiry."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from valkey import ResponseError, Valkey, ValkeyError

from gateway.config.valkey import ValkeyServer
from gateway.request.charge import Charge, total
from gateway.usage.store import FORMAT_VERSION, Batch, Row, StoreError

_PREFIX = f"warmgate:usage:v{FORMAT_VERSION}:"
# A field is a row and its value a charge, both as JSON arrays. cjson would round to 14 digits.
_ADD = """
if tonumber(redis.call('HGET', KEYS[1], ARGV[1]) or 0) >= tonumber(ARGV[2]) then return end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
for index, rows in ipairs(cjson.decode(ARGV[3])) do
    for row, charge in pairs(rows) do
        local stored = cjson.decode(redis.call('HGET', KEYS[index + 1], row) or '[]')
        for i, value in ipairs(charge) do
            charge[i] = string.format('%.17g', value + (stored[i] or 0))
        end
        redis.call('HSET', KEYS[index + 1], row, '[' .. table.concat(charge, ',') .. ']')
    end
end"""
# One JSON text is decoded many times faster than the client parses a reply of many parts.
_READ = """
local rows, charges = redis.call('HKEYS', KEYS[1]), redis.call('HVALS', KEYS[1])
return '[[' .. table.concat(rows, ',') .. '],[' .. table.concat(charges, ',') .. ']]'"""
# Unlike named tuples, plain ones of numbers and strings cost the garbage collector nothing.
_Names = tuple[str, str, str]
_Figures = tuple[int, int, int, int, int, float, float, float]
_TABLE = msgspec.json.Decoder(tuple[list[_Names], list[_Figures]])


class ValkeyStore:
    def __init__(self, server: ValkeyServer) -> None:
        self._client = Valkey.from_url(**server.client_options())
        self.address = server.url

    def add(self, batch: Batch) -> None:
        tables: dict[str, dict[str, Charge]] = defaultdict(dict)
        for table, row, charge in batch.additions():
            tables[table][msgspec.json.encode(row).decode()] = charge
        added = msgspec.json.encode(list(tables.values()))
        self._run(_ADD, ["writers", *tables], batch.writer, batch.number, added)

    def read(self, tables: Sequence[str]) -> dict[Row, Charge]:
        """Each table is a call of its own, so that a long range does not block the server."""
        found: dict[_Names, list[_Figures]] = defaultdict(list)
        for table in tables:
            try:
                rows, charges = _TABLE.decode(self._run(_READ, [table]))
            except msgspec.DecodeError:
                raise StoreError(f"Valkey: {_PREFIX}{table} has a damaged row") from None
            for row, charge in zip(rows, charges, strict=True):
                found[row].append(charge)
        return {Row(*row): total(charges) for row, charges in found.items()}

    def may_evict(self) -> bool:
        try:
            memory: Any = self._client.info("memory")
        except ResponseError:  # a managed server may forbid the command
            return False
        except (ValkeyError, OSError) as error:
            raise _failed(error) from None
        return bool(memory.get("maxmemory")) and "allkeys" in memory.get("maxmemory_policy", "")

    def close(self) -> None:
        self._client.close()  # type: ignore[no-untyped-call]

    def _run(self, script: str, names: Sequence[str], *arguments: Any) -> Any:
        try:
            keys = [_PREFIX + name for name in names]
            return self._client.eval(script, len(keys), *keys, *arguments)
        except (ValkeyError, OSError) as error:
            raise _failed(error) from None


def _failed(error: Exception) -> StoreError:
    """A server's own message can quote a command, and so a password."""
    return StoreError(f"Valkey: {type(error).__name__}")
