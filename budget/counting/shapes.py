"""Shape checks test the JSON types in a request. An error never quotes a field's value."""

from collections.abc import Callable, Iterable, Mapping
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
    """Returns the error with `param` before its path, so that valid input never builds paths."""
    return InvalidRequestError(f"{param}{error}", f"{param}{error.param}")


def rebuild_each(items: Iterable[Any], rebuild: Callable[[Any], T], param: str) -> list[T]:
    """Rebuilds the items of the array at `param`. An error gets the path of its item."""
    rebuilt: list[T] = []
    try:
        for item in items:
            rebuilt.append(rebuild(item))
    except InvalidRequestError as error:
        raise under_path(f"{param}[{len(rebuilt)}]", error) from None
    return rebuilt
