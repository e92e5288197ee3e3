"""The folder in which the gateway keeps what must outlive it."""

import os
from pathlib import Path


def state_folder() -> Path:
    # `Path.expanduser` raises for a user with no home, as in a container. A write then says so.
    home = os.path.expanduser("~")  # noqa: PTH111
    return Path(os.environ.get("XDG_STATE_HOME") or f"{home}/.local/state") / "warmgate"
