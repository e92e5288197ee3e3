"""The `repairs` and `recording` sections of the config file."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from gateway.section import Section


class RepairsConfig(Section):
    """Changes that keep a client's prefix the same from one request to the next."""

    sort_tools: bool = False
    """Puts the tools in the order of their names."""
    drop_system_lines: tuple[re.Pattern[str], ...] = ()
    """Regular expressions. A line of the system prompt that has a match is removed."""
    move_system_lines: tuple[re.Pattern[str], ...] = ()
    """The same, but the line goes to the end of the last message."""


class RecordingConfig(Section):
    """Writes chat requests to a file for `warmgate replay`. The file holds their prompts."""

    path: Path
    """The JSON Lines file to append to."""
    sample: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The share of conversations to record. Each is recorded whole or not at all."""
    max_bytes: PositiveInt = 256 * 2**20
    """Recording stops when the file would grow past this size."""
