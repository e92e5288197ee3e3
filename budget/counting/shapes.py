"""Checks on the JSON types in a request. An error names the field and never quotes its value."""

from collections.abc import Mapping
from typing import Any, TypeVar

from budget.errors import InvalidRequestError

Json = dict[str, Any]
T = TypeVar("T")

_NAMES = {str: "a string", bool: "true or false", list: "an array", dict: "an object"}


def must_be(param: str, expected: str) -> InvalidRequestError:
    return InvalidRequestError(f"{param} must be {expected}.", param)


def required(value: object, kind: type[T], param: str) -> T:
    if not isinstance(value, kind):
        raise must_be(param, _NAMES[kind])
    return value


def optional(parent: Mapping[str, Any], key: str, kind: type[T], prefix: str = "") -> T | None:
    value = parent.get(key)
    if value is None or isinstance(value, kind):
        return value
    raise must_be(prefix + key, _NAMES[kind])


def under_path(param: str, error: InvalidRequestError) -> InvalidRequestError:
    """The same error with `param` before its path, so that valid input never pays for paths."""
    return InvalidRequestError(f"{param}{error}", f"{param}{error.param}")
