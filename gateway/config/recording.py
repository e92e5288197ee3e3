"""The `recording` section of the config file."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from gateway.config.section import Section


class RecordingConfig(Section):
    """These settings record chat requests, with their prompts, for `warmgate replay`."""

    path: Path
    """The JSON Lines file to append to."""
    sample: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The share of conversations to record. Each is recorded whole or not at all."""
    max_bytes: PositiveInt = 256 * 2**20
    """Recording stops when the file would grow past this size."""
