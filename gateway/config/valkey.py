"""A Valkey server's address and password, and the options that open a client for it."""

from typing import Annotated, Any

from pydantic import AfterValidator
from yarl import URL

from gateway.config.section import Secret, Section

_TLS_SCHEMES = ("valkeys", "rediss")
TIMEOUT_SECONDS = 1


def _valkey_url(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("valkey", "redis", *_TLS_SCHEMES) or not url.host:
        raise ValueError("a Valkey server is a URL such as valkey://10.0.0.7:6379/0")
    if url.password or "password" in url.query:
        raise ValueError("the password goes in the key `password`, not in the URL")
    return text


ValkeyUrl = Annotated[str, AfterValidator(_valkey_url)]


class ValkeyServer(Section):
    """These settings name the Valkey server through which replicas act as one gateway."""

    url: ValkeyUrl
    """Such as `valkey://valkey:6379/0`. `valkeys://` is TLS."""
    password: Secret | None = None
    """The server's password."""

    def client_options(self) -> dict[str, Any]:
        """Return the arguments for `from_url` of a blocking or an asyncio client."""
        url = URL(self.url)
        # The client accepts a trusted certificate of any host, unless it is told otherwise.
        verifies = url.scheme in _TLS_SCHEMES and url.query.get("ssl_cert_reqs") != "none"
        return {
            "url": self.url,
            "password": self.password.value if self.password else None,
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            **({"ssl_check_hostname": True} if verifies else {}),
        }
