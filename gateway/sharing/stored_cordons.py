"""Cordons are also kept under a key, so that they outlive every replica."""

import msgspec
from valkey.asyncio import Valkey

from gateway.models.cordons import CordonTable
from gateway.models.registry import Registry

KEY = "warmgate:cordons:v1"
"""It has no expiry, so a `volatile-lru` server never evicts it."""
_MERGE = """
local stored = redis.call('HGETALL', KEYS[1])
local times = {}
for i = 1, #stored, 2 do times[stored[i]] = cjson.decode(stored[i + 1])[1] end
for i = 1, #ARGV, 2 do
    if cjson.decode(ARGV[i + 1])[1] > (times[ARGV[i]] or 0) then
        redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
    end
end
return stored"""


async def merge_cordons(client: Valkey, registry: Registry) -> None:
    """Give the store and the registry each other's newer entries. Raises the client's errors."""
    own = registry.cordons.table
    arguments = [part for url in own for part in (url, msgspec.json.encode(own[url]).decode())]
    stored = await client.eval(_MERGE, 1, KEY, *arguments)  # type: ignore[misc]
    pairs = zip(stored[::2], stored[1::2], strict=True)
    table = {url.decode(): msgspec.json.decode(entry) for url, entry in pairs}
    registry.merge_cordons(msgspec.convert(table, CordonTable))
    if dropped := table.keys() - registry.cordons.table.keys():
        await client.hdel(KEY, *dropped)  # type: ignore[misc]
