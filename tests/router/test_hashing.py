"""Block hashes are chained, so that each stands for all the tokens before its end."""

from random import Random

import pytest
from xxhash import xxh3_64_intdigest

from router.hashing import TOKEN_BYTES, hash_blocks


@pytest.mark.parametrize("tokens", [0, 15, 16, 17, 5000])
def test_each_whole_block_is_hashed_with_the_hash_before_it(tokens):
    packed, size = Random(tokens).randbytes(tokens * TOKEN_BYTES), 16 * TOKEN_BYTES
    expected = [7]
    for end in range(size, len(packed) + 1, size):
        expected.append(xxh3_64_intdigest(packed[end - size : end], expected[-1]))
    assert hash_blocks(7, packed, 16) == expected
