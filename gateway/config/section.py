"""The base class and the field types that config sections share."""

import os
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, FilePath, PrivateAttr, model_validator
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


class Section(BaseModel):
    """A section is a frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Secret(Section):
    """A secret is read from the environment or from a file, so that the config holds none."""

    env: str | None = None
    """The name of an environment variable."""
    file: FilePath | None = None
    """A file that holds nothing else. It is read again when it changes."""
    _value: str = PrivateAttr()

    @property
    def value(self) -> str:
        return self._value

    @model_validator(mode="before")
    @classmethod
    def _has_one_source(cls, given: Any) -> Any:
        if not isinstance(given, dict) or sum(place is not None for place in given.values()) != 1:
            raise ValueError("a secret is given as {env: NAME} or {file: PATH}")
        return given

    @model_validator(mode="after")
    def _read(self) -> Self:
        try:
            file_text = self.file and self.file.read_text("utf-8-sig", errors="replace")
        except OSError as error:
            raise ValueError(f"{self.file}: {error.strerror}") from None
        self._value = (file_text or os.environ.get(self.env or "", "")).strip()
        if not self._value:
            raise ValueError(f"{self.file or self.env} is not set, or is empty")
        if not (self._value.isascii() and self._value.isprintable()):
            raise ValueError(f"{self.file or self.env} must hold one line of ASCII text")
        return self


def overlay(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Merge two nested dictionaries. Values in `over` win."""
    merged = dict(base)
    for key, value in over.items():
        both_nest = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = overlay(base[key], value) if both_nest else value
    return merged
