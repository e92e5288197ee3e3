"""The `tls` and `worker_tls` sections, and their SSL contexts."""

import ssl

from pydantic import FilePath

from gateway.base.errors import UsageError
from gateway.config.section import Section


class Tls(Section):
    """These settings configure TLS between clients and the gateway."""

    certificate: FilePath
    """The gateway's certificate chain, in PEM."""
    key: FilePath | None = None
    """Its private key, unless the certificate's file holds it."""
    client_ca: FilePath | None = None
    """Accept only clients with a certificate from these authorities."""


class WorkerTls(Section):
    """These settings configure TLS between the gateway and its workers."""

    ca: FilePath | None = None
    """The authorities to trust for `https` workers, in place of the system's."""
    certificate: FilePath | None = None
    """The certificate chain that the gateway shows to workers, in PEM."""
    key: FilePath | None = None
    """Its private key, unless the certificate's file holds it."""


def server_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls.client_ca)
        context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise UsageError(f"tls: cannot load the certificates or the key: {error}") from None
    if tls.client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def client_context(tls: WorkerTls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca)
        if tls.certificate:
            context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise UsageError(f"worker_tls: cannot load the certificates or the key: {error}") from None
    return context


class Listener:
    """A listener can change its certificates: each handshake uses `newest`."""

    def __init__(self, tls: Tls) -> None:
        self.context = self.newest = server_context(tls)
        self.context.sni_callback = self._switch

    def _switch(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self.newest
