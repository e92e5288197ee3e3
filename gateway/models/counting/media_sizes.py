"""The tokens of a media part depend on the model and the part, so they are learned from usage."""

from collections import OrderedDict, defaultdict
from itertools import islice
from statistics import median_low

from gateway.request.estimate import MediaEstimate

MAX_CONVERSATIONS = 4096
"""Each tenant has this many sizes. Losing one costs at most a refused call and a cache miss."""
_RECENT_CONVERSATIONS = 5
_SIZES = tuple(factor << power for power in range(5, 20) for factor in (2, 3))
# A change of size moves a cut, so a size stays while a part has between these shares of it.
_LEAST_SHARE, _MOST_SHARE = 0.5, 1.0625


class MediaSizes:
    """Each conversation has a size of its own, and a new one starts from its tenant's latest."""

    def __init__(self, configured_tokens: int) -> None:
        self._configured_tokens = configured_tokens
        self._by_tenant: dict[str, OrderedDict[int, int]] = defaultdict(OrderedDict)

    def estimate(self, tenant: str, conversation: int, window: int) -> MediaEstimate:
        sizes = self._by_tenant[tenant]
        if (tokens := sizes.get(conversation)) is None:
            latest = list(islice(reversed(sizes.values()), _RECENT_CONVERSATIONS))
            # Another conversation's video must not cost this one its first images.
            most_tokens = max(self._configured_tokens, window // 8)
            tokens = min(median_low(latest or [self._configured_tokens]), most_tokens)
        return MediaEstimate(conversation, tokens)

    def learn(self, tenant: str, used: MediaEstimate, part_tokens: float) -> None:
        """Note the mean tokens of a part, as a worker counted a prompt with the `used` estimate."""
        tokens = used.tokens
        if not tokens * _LEAST_SHARE <= part_tokens <= tokens * _MOST_SHARE:
            tokens = next((n for n in _SIZES if part_tokens <= n * _MOST_SHARE), _SIZES[-1])
        sizes = self._by_tenant[tenant]
        sizes[used.conversation] = tokens
        sizes.move_to_end(used.conversation)
        if len(sizes) > MAX_CONVERSATIONS:
            sizes.popitem(last=False)
