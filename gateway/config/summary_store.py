"""The `summary_store` section of the config file."""

from pathlib import Path
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from gateway.config.section import Secret, Section
from gateway.config.valkey import ValkeyUrl


class StoreConfig(Section):
    """These settings choose the summary store, which is that of `shared_state` if there is one."""

    path: Path | None = None
    """The SQLite file. The default is `warmgate/summaries.sqlite` in `$XDG_STATE_HOME`."""
    url: ValkeyUrl | None = None
    """A Valkey server to use instead, such as `valkey://valkey:6379/0`. `valkeys://` is TLS."""
    password: Secret | None = None
    """The Valkey server's password."""
    max_entries: PositiveInt = 100_000
    """Beyond this many entries, the least recently used are evicted."""
    idle_seconds: int = Field(default=7 * 24 * 3600, gt=0, lt=2**31)
    """An entry expires this long after its last use."""

    @model_validator(mode="after")
    def _one_store(self) -> Self:
        if self.path and self.url:
            raise ValueError("give a path for SQLite or a url for Valkey, not both")
        if self.password and not self.url:
            raise ValueError("a password needs the url of a Valkey server")
        return self
