"""The config that a running gateway follows."""

from dataclasses import dataclass

from gateway.config import Config


@dataclass(slots=True)
class LiveConfig:
    """A reload replaces `current`, so read it at each use."""

    current: Config
