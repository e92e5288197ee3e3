"""These functions make prompts from runs of token ids, and a pool to route them over."""

from array import array
from random import Random

from router import Capacity, Prefix, Router, RoutingConfig, Usage


def text(name, tokens):
    """The same name gives the same ids, and a longer text extends a shorter one."""
    return array("I", Random(str(name)).randbytes(4 * tokens))


def prompt(*parts, session="", scope="model"):
    return Prefix.of(sum(parts, array("I")), scope=scope, session_id=str(session).encode())


def pool(workers=4, cache_tokens=1 << 20, block_tokens=16, **settings):
    router = Router(RoutingConfig(**settings))
    for number in range(workers):
        router.add(f"w{number}", Capacity(block_tokens, cache_tokens), 0)
    return router


def serve(router, prefix, now=0, cached_tokens=None, output_tokens=0, served=True):
    """Route and finish one request."""
    lease = router.route(prefix, now)
    lease.end_prefill(now)
    lease.release(now, Usage(prefix.tokens, cached_tokens, output_tokens), served=served)
    return lease
