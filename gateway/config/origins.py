"""A web page's origin, in the spelling that browsers send."""

from typing import Annotated

from pydantic import AfterValidator
from yarl import URL


def _origin(text: str) -> str:
    url = URL(text)
    has_more = url.user or url.path not in ("", "/") or url.query_string or url.fragment
    if not url.scheme or not url.raw_host or "*" in text or has_more:
        raise ValueError("an origin is a scheme and a host, such as https://chat.example.com")
    return str(url.origin())


Origin = Annotated[str, AfterValidator(_origin)]
