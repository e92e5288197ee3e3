"""The `timeouts` and `limits` sections of the config file."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from gateway.config.section import Section


class Timeouts(Section):
    """These settings limit how long the gateway waits for workers, clients and shutdown."""

    connect_seconds: PositiveFloat = 5
    """The longest wait for a connection to a worker."""
    first_byte_seconds: PositiveFloat | None = None
    """The longest wait for a reply to begin. An unstreamed reply begins when it is complete."""
    chunk_seconds: PositiveFloat | None = 300
    """The longest wait between two chunks of a stream."""
    stall_seconds: PositiveFloat = 60
    """A worker that has requests, and makes no progress on any for this long, is ejected."""
    client_seconds: PositiveFloat = 60
    """How long a client may take to send each MiB of its body, or leave its reply unread."""
    drain_seconds: NonNegativeFloat = 120
    """How long open requests may go on after SIGTERM."""


class Limits(Section):
    """These settings limit the size and the number of requests."""

    max_body_bytes: PositiveInt = 64 * 2**20
    """The largest request body, after decompression."""
    max_open_body_bytes: PositiveInt = 256 * 2**20
    """The total size of all open requests' bodies, which tenants share. They take at most three
    times this in memory: a body that takes more counts as larger."""
    max_requests_per_worker: PositiveInt | None = None
    """A model has at most this many open requests for each of its workers, and the rest queue.
    The default is 2,048, or 256 with tenants, since only the gateway's own queue is fair."""
    max_queued_requests: NonNegativeInt = 1024
    """The length of each model's queue. A request that finds it full gets a 429."""
    max_queue_seconds: PositiveFloat = 30
    """A request that has queued this long gets a 429."""
