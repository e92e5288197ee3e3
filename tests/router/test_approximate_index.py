from array import array
from collections import OrderedDict
from random import Random

import pytest

from router.hashing import BLOCK_TOKENS
from router.kv.approximate import ApproximateIndex
from tests.router.prompts import prompt, text

BLOCKS = 30


@pytest.mark.parametrize("seed", range(20))
def test_it_keeps_what_a_plain_lru_of_blocks_keeps(seed):
    dice, index = Random(seed), ApproximateIndex(BLOCKS * BLOCK_TOKENS, 16)
    lru, sent, running = OrderedDict(), [array("I")], []
    for now in range(200):
        if running and dice.random() < 0.6:
            prefix, pinned = running.pop(dice.randrange(len(running)))
            index.release(pinned, now)
            for block_hash in reversed(prefix.block_hashes):
                lru.move_to_end(block_hash)
        else:
            sent.append(dice.choice(sent)[: dice.randrange(2000)] + text(now, dice.randrange(500)))
            prefix = prompt(sent[-1])
            running.append((prefix, index.pin(prefix)))
            lru.update(dict.fromkeys(prefix.block_hashes))
        in_use = {block_hash for prefix, _ in running for block_hash in prefix.block_hashes}
        idle = [block_hash for block_hash in lru if block_hash not in in_use]
        for block_hash in idle[: max(0, len(lru) - BLOCKS - 1)]:
            del lru[block_hash]
        assert index.block_hashes == lru.keys()
