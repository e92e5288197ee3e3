from array import array
from collections import OrderedDict
from random import Random

import pytest

from router.hashing import BLOCK_TOKENS
from router.index import PrefixIndex
from tests.router.prompts import prompt, text

BLOCKS = 30


@pytest.mark.parametrize("seed", range(20))
def test_it_keeps_what_a_plain_lru_of_blocks_keeps(seed):
    dice, index = Random(seed), PrefixIndex(BLOCKS * BLOCK_TOKENS, 16)
    lru, sent, running = OrderedDict(), [array("I")], []
    for now in range(200):
        if running and dice.random() < 0.6:
            prefix, held = running.pop(dice.randrange(len(running)))
            index.release(held, now)
            for digest in reversed(prefix.block_hashes):
                lru.move_to_end(digest)
        else:
            sent.append(dice.choice(sent)[: dice.randrange(2000)] + text(now, dice.randrange(500)))
            prefix = prompt(sent[-1])
            running.append((prefix, index.hold(prefix)))
            lru.update(dict.fromkeys(prefix.block_hashes))
        in_use = {digest for prefix, _ in running for digest in prefix.block_hashes}
        idle = [digest for digest in lru if digest not in in_use]
        for digest in idle[: max(0, len(lru) - BLOCKS - 1)]:
            del lru[digest]
        assert index.digests == lru.keys()
