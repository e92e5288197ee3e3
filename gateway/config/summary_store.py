"""The `summary_store` section of the config file."""

from pathlib import Path
from typing import Self

from pydantic import Field, PositiveInt, field_validator, model_validator
from yarl import URL

from gateway.config.section import Secret, Section

_SCHEMES = ("valkey", "valkeys", "redis", "rediss")


class StoreConfig(Section):
    """These settings choose the summary store. Replicas agree only if they share one Valkey."""

    path: Path | None = None
    """The SQLite file. The default is `warmgate/summaries.sqlite` in `$XDG_STATE_HOME`."""
    url: str | None = None
    """A Valkey server to use instead, such as `valkey://valkey:6379/0`. `valkeys://` is TLS."""
    password: Secret | None = None
    """The Valkey server's password."""
    max_entries: PositiveInt = 100_000
    """Beyond this many entries, the least recently used are evicted."""
    idle_seconds: int = Field(default=7 * 24 * 3600, gt=0, lt=2**31)
    """An entry expires this long after its last use."""

    @field_validator("url")
    @classmethod
    def _valkey_url(cls, text: str | None) -> str | None:
        url = URL(text or "")
        if text is not None and (url.scheme not in _SCHEMES or not url.host):
            raise ValueError("a Valkey server is a URL such as valkey://10.0.0.7:6379/0")
        if url.password or "password" in url.query:
            raise ValueError("the password goes in summary_store.password, not in the URL")
        return text

    @model_validator(mode="after")
    def _one_store(self) -> Self:
        if self.path and self.url:
            raise ValueError("give a path for SQLite or a url for Valkey, not both")
        if self.password and not self.url:
            raise ValueError("a password needs the url of a Valkey server")
        return self
