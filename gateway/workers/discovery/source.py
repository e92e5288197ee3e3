"""Every discovery source gives a set of URLs, or raises this error."""

Urls = frozenset[str]


class DiscoveryError(Exception):
    """A source cannot list its workers now. The message is safe to log."""
