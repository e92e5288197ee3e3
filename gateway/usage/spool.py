"""While the store is down, unwritten usage is also kept on disk, so that it outlives a restart."""

import fcntl
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from gateway.usage.store import FORMAT_VERSION, Batch, Store


class Spool:
    """A spool is one writer's file of batches. A lock tells the others that the writer lives."""

    def __init__(self, state_folder: Path, store: Store, writer: str) -> None:
        store_hash = sha256(store.address.encode(errors="replace")).hexdigest()[:16]
        self._folder = state_folder / f"unwritten-usage-v{FORMAT_VERSION}-{store_hash}"
        self._path = self._folder / f"{writer}.json"
        self._store = store
        self._lock: ExitStack | None = None

    def save(self, batches: Sequence[Batch]) -> bool:
        """Replace the file's batches. Return false if the disk does not take them."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock = self._lock or _locked(self._path)
            draft = self._path.with_suffix(".draft")
            draft.write_bytes(msgspec.json.encode(batches))
            draft.replace(self._path)
        except OSError:
            return False
        return True

    def clear(self) -> None:
        if self._lock:
            with suppress(OSError):
                _remove(self._path)
            self.close()

    def write_abandoned(self) -> None:
        """Add the batches of the writers that have ended to the store."""
        with suppress(OSError):
            for path in self._folder.glob("*.json"):
                with suppress(OSError, msgspec.DecodeError), _locked(path):
                    for batch in msgspec.json.decode(path.read_bytes(), type=list[Batch]):
                        self._store.add(batch)
                    _remove(path)

    def close(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None


def _locked(path: Path) -> ExitStack:
    """Lock a spool until the stack closes, or raise OSError."""
    with ExitStack() as stack:
        file = stack.enter_context(path.with_suffix(".lock").open("a"))
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return stack.pop_all()


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".lock").unlink(missing_ok=True)
