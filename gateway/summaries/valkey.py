"""The summary store that gateway replicas share is a Valkey or Redis server."""

from collections.abc import Sequence
from typing import Any

from valkey import Valkey, ValkeyError

from gateway.config.summary_store import StoreConfig
from gateway.config.valkey import ValkeyServer
from gateway.summaries.store import FORMAT_VERSION, StoreError

_PREFIX = f"warmgate:v{FORMAT_VERSION}:"
# KEYS[1] orders the entries by last use, so that they have a bound whatever the server's policy.
_NOW = "local time = redis.call('TIME'); local now = time[1] * 1000000 + time[2]"
_READ = f"""{_NOW}
local values = {{}}
for i = 2, #KEYS do
    values[i - 1] = redis.call('GETEX', KEYS[i], 'EX', ARGV[1])
    if values[i - 1] then redis.call('ZADD', KEYS[1], now, KEYS[i]) end
end
redis.call('EXPIRE', KEYS[1], ARGV[1])
return values"""
_SET_IF_ABSENT = f"""{_NOW}
local first = redis.call('SET', KEYS[2], ARGV[3], 'NX', 'GET', 'EX', ARGV[1])
redis.call('ZADD', KEYS[1], now, KEYS[2])
redis.call('EXPIRE', KEYS[1], ARGV[1])
for _ = 1, math.min(16, redis.call('ZCARD', KEYS[1]) - ARGV[2]) do
    redis.call('DEL', redis.call('ZPOPMIN', KEYS[1])[1])
end
return first or ARGV[3]"""


class ValkeyStore:
    """Each operation is one atomic Lua script."""

    def __init__(self, config: StoreConfig) -> None:
        self._config = config
        # A secret that has been read is not validated again.
        server = ValkeyServer.model_construct(url=config.url or "", password=config.password)
        self._client = Valkey.from_url(**server.client_options(), decode_responses=True)

    def read(self, keys: Sequence[str]) -> list[str | None]:
        return list(self._run(_READ, keys))

    def set_if_absent(self, key: str, value: str) -> str:
        return str(self._run(_SET_IF_ABSENT, [key], str(self._config.max_entries), value))

    def close(self) -> None:
        self._client.close()  # type: ignore[no-untyped-call]

    def _run(self, script: str, keys: Sequence[str], *arguments: str) -> Any:
        names = [_PREFIX + key for key in ("used", *keys)]
        idle_seconds = str(self._config.idle_seconds)
        try:
            return self._client.eval(script, len(names), *names, idle_seconds, *arguments)
        except (ValkeyError, OSError) as error:
            # A server's own message can quote the command, and so a summary.
            raise StoreError(type(error).__name__) from None
