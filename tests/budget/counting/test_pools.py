"""Reading only a request's last turn changes no pool."""

import random

import pytest

from budget.config import BudgetConfig
from budget.fit import Fitter
from tests.budget.counting.shapes import chat, say

MESSAGES = (
    say("user", "Why was it charged twice?"),
    say("user", "<output>\nThree payments were found.\n</output>"),
    say("user", "A passage about refunds.") | {"x-warmgate-pool": "retrieval"},
    say("system", "Be brief."),
    say("tool", "Two rows."),
    say("assistant", "Looking."),
    say("assistant", "Found it.") | {"reasoning": "The retry had no idempotency key."},
)


@pytest.mark.parametrize("seed", range(12))
def test_a_growing_conversation_has_the_pools_of_a_fresh_reading(qwen, seed):
    messages = random.Random(seed).choices(MESSAGES, k=14)
    warm = Fitter(BudgetConfig(), 4096)
    for length in range(1, len(messages)):
        request = chat(*messages[:length])
        fresh = Fitter(BudgetConfig(), 4096)
        assert warm.fit(request, qwen).pools() == fresh.fit(request, qwen).pools()
