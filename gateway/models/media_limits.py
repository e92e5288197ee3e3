"""vLLM tells how many images it takes in a prompt only when it refuses one that has more."""

import re
from math import inf

from gateway.request.outcome import HttpReply
from gateway.workers.refusals import match_refusal

KEPT_SECONDS = 600
"""A worker may restart with a higher limit. Learning one again costs only a refused call."""
_REFUSAL = re.compile(r"At most (\d{1,9}) (image|audio|video)\(s\) may be provided")


class MediaLimits:
    """One model's limits are the lowest that its workers have named lately, by modality."""

    def __init__(self) -> None:
        self._learned: dict[str, tuple[int, float]] = {}

    def current(self, now: float) -> dict[str, int]:
        learned = self._learned.items()
        return {modality: limit for modality, (limit, at) in learned if now - at < KEPT_SECONDS}

    def learn(self, reply: HttpReply, now: float) -> bool:
        """Note the limit that a worker's reply names, and return whether it names one."""
        if not (named := match_refusal(_REFUSAL, reply)):
            return False
        limit, modality = int(named[1]), named[2]
        if limit <= self.current(now).get(modality, inf):
            self._learned[modality] = limit, now
        return True
