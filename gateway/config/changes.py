"""A config's hash, and the keys in which two configs differ. Neither reveals a secret."""

from collections.abc import Iterator
from hashlib import sha256

from pydantic import BaseModel

from gateway.config import Config
from gateway.config.section import Secret

_ABSENT = object()


def config_hash(config: Config) -> str:
    """Replicas with equal settings have equal hashes. A file or a secret counts by its name."""
    settings = sorted(
        (key, repr(sorted(value) if isinstance(value, set | frozenset) else value))
        for key, value in _settings(config)
    )
    return sha256(ascii(settings).encode()).hexdigest()[:12]


def changed_keys(old: Config, new: Config) -> list[str]:
    before, after = dict(_settings(old)), dict(_settings(new))
    return sorted(k for k in before | after if before.get(k, _ABSENT) != after.get(k, _ABSENT))


def _settings(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, object]]:
    if isinstance(value, BaseModel) and not isinstance(value, Secret):
        # Under `models` and `tenants`, a key that is left out is inherited, whatever its default.
        overrides = path[:1] in (("models",), ("tenants",))
        value = {key: v for key, v in value if not overrides or key in value.model_fields_set}
    if not isinstance(value, dict):
        yield ".".join(path), value
        return
    for key, inner in value.items():
        yield from _settings(inner, (*path, str(key)))
