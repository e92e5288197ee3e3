"""The config that a running gateway follows."""

from dataclasses import dataclass

from gateway.config.settings import Config


@dataclass(slots=True)
class LiveConfig:
    """This holds the config in force. A reload replaces `current`, so read it at each use."""

    current: Config
