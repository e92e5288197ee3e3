"""The base class and the field types that config sections share."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, model_validator
from yarl import URL


def _worker_url(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ValueError("a worker is a URL such as http://10.0.0.5:8000")
    if url.user or url.password or url.query_string or url.fragment:
        raise ValueError("a worker's URL is shown in logs, so it takes no credentials or query")
    url.raw_host.encode("idna")  # the resolver would refuse an empty or overlong label
    return str(url).rstrip("/").removesuffix("/v1")


WorkerUrl = Annotated[str, AfterValidator(_worker_url)]
Name = Annotated[str, Field(min_length=1, max_length=200)]


class Section(BaseModel):
    """A section is a frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Secret(Section):
    """A secret is read from the environment or from a file, so that the config holds none."""

    env: str | None = None
    """The name of an environment variable."""
    file: Path | None = None
    """A file that holds nothing else. It is read again when it changes."""
    _value: str = PrivateAttr("")
    _problem: str | None = PrivateAttr(None)

    @property
    def value(self) -> str:
        return self._value

    @property
    def problem(self) -> str | None:
        """Why the value is empty, which only that of a `Key` can be."""
        return self._problem

    @property
    def source(self) -> str:
        return str(self.file or self.env)

    def read(self) -> str:
        """Return what the file or the variable holds now, or raise ValueError."""
        try:
            if self.file and not self.file.is_file():
                raise ValueError(f"{self.file}: no such file")
            file_text = self.file and self.file.read_text("utf-8-sig", errors="replace")
        except OSError as error:
            raise ValueError(f"{self.file}: {error.strerror}") from None
        value = (file_text or os.environ.get(self.env or "", "")).strip()
        if not value:
            raise ValueError(f"{self.source} is not set, or is empty")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"{self.source} must hold one line of ASCII text")
        return value

    @model_validator(mode="before")
    @classmethod
    def _has_one_source(cls, given: Any) -> Any:
        if not isinstance(given, dict) or (given.get("env") is None) == (given.get("file") is None):
            raise ValueError("a secret is given as {env: NAME} or {file: PATH}")
        return given

    @model_validator(mode="after")
    def _load(self) -> Self:
        self._value = self.read()
        return self


class Key(Secret):
    """A key is a secret that callers show. One that cannot be read is revoked, and no error."""

    @model_validator(mode="after")
    def _load(self) -> Self:
        try:
            self._value = self.read()
        except ValueError as error:
            self._problem = str(error)
        return self


def overlay(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Merge two nested dictionaries. Values in `over` win."""
    merged = dict(base)
    for key, value in over.items():
        both_nest = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = overlay(base[key], value) if both_nest else value
    return merged
