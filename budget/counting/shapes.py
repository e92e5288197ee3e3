"""Shape checks test the JSON types in a request. An error never quotes a field's value."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from budget.errors import InvalidRequestError

Json = dict[str, Any]
T = TypeVar("T")

_NAMES: dict[type, str] = {str: "a string", list: "an array", dict: "an object"}
_BOOLEAN = TypeAdapter(bool)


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


def flag(parent: Mapping[str, Any], key: str, prefix: str = "") -> bool | None:
    """Returns an optional boolean. Like vLLM, this also takes `0`, `"false"` and the like."""
    value = parent.get(key)
    try:
        return None if value is None else _BOOLEAN.validate_python(value)
    except ValidationError:
        raise must_be(prefix + key, "true or false") from None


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
