"""A replica's peers are the other replicas that it has lately heard."""

from dataclasses import dataclass

from gateway.sharing.messages import VERSION, Batch

SILENT_SECONDS = 3
"""A peer that sends nothing for this long, while the store works, is gone."""


@dataclass(slots=True)
class Peer:
    name: str
    is_readable: bool
    """A peer of another release may send what this one cannot read, even under one `VERSION`."""
    heard_at: float
    next_number: int | None = None
    """There is none after this replica has lost the store."""

    @property
    def is_followed(self) -> bool:
        """Whether its changes arrive, and can be read."""
        return self.is_readable and self.next_number is not None


class Peers(dict[str, Peer]):
    @property
    def followed(self) -> list[str]:
        return [replica for replica, peer in self.items() if peer.is_followed]

    @property
    def unseen_factor(self) -> float:
        """Return all replicas over those whose use of a limit is known, counting this one."""
        return (len(self) + 1) / (len(self.followed) + 1)

    def hear(self, batch: Batch, now: float) -> bool:
        """Note a batch, and tell whether it directly follows the last one of its sender."""
        known = self.get(batch.sender)
        is_readable = known.is_readable if known else batch.version == VERSION
        self[batch.sender] = Peer(batch.name, is_readable, now, batch.number + 1)
        return known is not None and known.next_number == batch.number

    def interrupt(self, now: float) -> None:
        """Keep every peer, since silence means nothing while the store is away."""
        for peer in self.values():
            peer.next_number, peer.heard_at = None, now

    def remove_silent(self, now: float) -> dict[str, Peer]:
        silent = [r for r, peer in self.items() if now - peer.heard_at > SILENT_SECONDS]
        return {replica: self.pop(replica) for replica in silent}
