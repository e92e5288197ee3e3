"""Some edits of the config take a restart, and a running gateway refuses them."""

from gateway.base.errors import UsageError
from gateway.config import Config


def check_edit(current: Config, edited: Config) -> None:
    if _listen_settings(edited) != _listen_settings(current):
        raise UsageError("host, the ports, and turning tls or client_ca on or off need a restart")
    if edited.summary_store != current.summary_store:
        raise UsageError("summary_store needs a restart")
    if edited.shared_state != current.shared_state:
        raise UsageError("shared_state needs a restart")
    kept = _guards(edited)
    if removed := [name for name, is_on in _guards(current).items() if is_on and not kept[name]]:
        raise UsageError(f"removing {' and '.join(removed)} needs a restart")
    if edited.is_open and not current.is_open and not edited.allow_anonymous:
        raise UsageError("removing worker_key needs a restart, or allow_anonymous: true")


def _guards(config: Config) -> dict[str, object]:
    """A file that was cut short is often a valid config, and must not turn any of these off."""
    return {
        "tenants": config.lists_tenants,
        "tenant_header": config.tenant_header,
        "salt_secret": config.salt_secret,
        "admin_key": config.admin_key,
    }


def _listen_settings(config: Config) -> tuple[object, ...]:
    """OpenSSL settles whether to ask for a client's certificate before a context can be swapped."""
    asks_clients = bool(config.tls.client_ca) if config.tls else None
    return config.host, config.port, config.admin_port, asks_clients
