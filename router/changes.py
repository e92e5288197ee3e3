"""A router tells its replicas of each change to a lease. A change holds no token id."""

from msgspec import Struct

from router.kv.cache import Expectation


class _Change(Struct, array_like=True, tag=True, gc=False):
    lease: int
    """Each router numbers its own leases."""


class Booked(_Change):
    worker: str
    data_parallel_rank: int | None
    tokens: int
    conversation_key: int
    block_hashes: list[int]
    prompt_hashes: dict[int, int]
    """These are `hash_first` at the prompt's length, and at that of the previous turn."""
    expectation: Expectation
    waited_seconds: float


class Split(_Change):
    pass


class Prefilled(_Change):
    pass


class Released(_Change):
    cached_tokens: int | None
    output_tokens: int
    served: bool


Change = Booked | Split | Prefilled | Released
