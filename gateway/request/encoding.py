"""A request's `Content-Encoding`. The body is decompressed only once all of it has arrived."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable

from budget.serving import checkpoint
from gateway.base.errors import ApiError, invalid

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class _Compressed(io.BytesIO):
    """Millions of empty frames give no output and take long, so each read is a checkpoint."""

    def read(self, size: int | None = -1, /) -> bytes:
        checkpoint()
        return super().read(size)


def _gzip(data: bytes, max_bytes: int) -> bytes:
    with gzip.open(_Compressed(data)) as file:
        return file.read(max_bytes)


def _zstd(data: bytes, max_bytes: int) -> bytes:
    with zstd.open(_Compressed(data)) as file:
        return file.read(max_bytes)


def _deflate(data: bytes, max_bytes: int) -> bytes:
    has_header = data[:1] and data[0] & 0xF == zlib.DEFLATED  # some clients leave it out
    stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    plain = stream.decompress(data, max_bytes)
    if len(plain) < max_bytes and not stream.eof:
        raise EOFError
    return plain


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "zstd": _zstd,
}


def content_encoding(header: str) -> str | None:
    """Return the encoding that the header names, or None for a plain body. Raise a 415."""
    name = header.strip().lower()
    if name in ("", "identity"):
        return None
    if name not in _DECODERS:
        message = f"Content-Encoding {name[:40]!a} is not supported. Use gzip, deflate or zstd."
        raise ApiError(415, "unsupported_encoding", message)
    return name


def decompress(data: bytes, encoding: str, max_bytes: int) -> bytes:
    try:
        plain = _DECODERS[encoding](data, max_bytes + 1)
    except (EOFError, OSError, zlib.error, zstd.ZstdError):
        raise invalid(f"The body is not whole {encoding} data (Content-Encoding).") from None
    if len(plain) > max_bytes:
        raise too_large(max_bytes)
    return plain


def too_large(max_bytes: int) -> ApiError:
    message = f"The body is larger than the limit of {max_bytes} bytes (limits.max_body_bytes)."
    return ApiError(413, "body_too_large", message)
