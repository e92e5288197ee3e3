"""The keys that a config accepts from callers, and those that an edit has revoked."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gateway.config import Config
from gateway.config.file import MAX_FILE_BYTES
from gateway.config.section import Secret

_COMMENT = re.compile(r"(?<!\S)#.*")


class Grant(NamedTuple):
    """A grant is a key with the setting that lists it, which says what the key opens."""

    setting: str
    key: str


def listed_keys(config: Config) -> Iterator[tuple[str, Secret]]:
    """Yield each key that a caller may show, with the name of its setting."""
    for name, tenant in config.tenants.items():
        yield from ((f"tenants.{name}", key) for key in tenant.keys)
    if config.admin_key:
        yield "admin_key", config.admin_key
    if config.worker_key and not config.has_tenants:
        yield "worker_key", config.worker_key


def grants(config: Config) -> set[Grant]:
    return {Grant(setting, key.value) for setting, key in listed_keys(config) if key.value}


def unreadable_keys(config: Config) -> list[str]:
    """Describe each key that the config lists and that opens nothing."""
    return [f"{setting}: {key.problem}" for setting, key in listed_keys(config) if key.problem]


def grants_left(config: Config, path: Path, edited: Config | None) -> set[Grant]:
    """Return the grants of the config in force that an edit leaves. `edited` is None if invalid.

    An invalid file may not even be YAML, so its text is searched for each key's file or variable.
    A typo elsewhere then revokes nothing, and neither does a file that is missing or empty.
    """
    text = ""
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_FILE_BYTES).strip()
    if edited and text:
        return grants(edited)
    words = set(_words(_COMMENT.sub("", text)))
    left = set()
    for setting, key in listed_keys(config):
        if not text or words.issuperset(_words(key.source)):
            with suppress(ValueError):
                left.add(Grant(setting, key.read()))
    return left


def _words(text: str) -> list[str]:
    """Split at YAML's punctuation. Paths are compared in one spelling."""
    return [str(Path(word)) for word in re.findall(r"""[^\s{}\[\],:"']+""", text)]
