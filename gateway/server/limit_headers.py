"""The headers that tell a client what its tenant has left, in OpenAI's and Anthropic's forms."""

import time
from datetime import UTC, datetime

from gateway.tenants.tenant import Tenant


def limit_headers(tenant: Tenant, *, for_anthropic: bool) -> dict[str, str]:
    """Describe the limit with the fewest tokens left. Of several, it is the last to renew."""
    limits = [(q.remaining_tokens(), q.renews_in_seconds(), q.limit_tokens) for q in tenant.quotas]
    if bucket := tenant.bucket:
        now = time.monotonic()
        limits.append(
            (bucket.remaining_tokens(now), bucket.full_in_seconds(now), bucket.tokens_per_minute)
        )
    if not limits:
        return {}
    remaining, seconds, limit = min(limits, key=lambda found: (found[0], -found[1]))
    headers = {
        "x-ratelimit-limit-tokens": str(limit),
        "x-ratelimit-remaining-tokens": str(remaining),
        "x-ratelimit-reset-tokens": _duration(seconds),
    }
    if for_anthropic:
        reset_at = datetime.fromtimestamp(time.time() + seconds, UTC)
        headers |= {
            "anthropic-ratelimit-tokens-limit": str(limit),
            "anthropic-ratelimit-tokens-remaining": str(remaining),
            "anthropic-ratelimit-tokens-reset": f"{reset_at:%Y-%m-%dT%H:%M:%SZ}",
        }
    return headers


def _duration(seconds: int) -> str:
    """Write a time as OpenAI does: `20s`, `6m0s` or `3h0m5s`."""
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes}m{seconds}s"
    return f"{minutes}m{seconds}s" if minutes else f"{seconds}s"
