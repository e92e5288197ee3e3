"""This module defines the `repairs` section of the config file."""

import re

from gateway.config.section import Section


class RepairsConfig(Section):
    """Repairs are edits that keep a client's prefix the same from one request to the next."""

    sort_tools: bool = False
    """Puts the tools in the order of their names."""
    drop_system_lines: tuple[re.Pattern[str], ...] = ()
    """Regular expressions. A line of the system prompt that has a match is removed."""
    move_system_lines: tuple[re.Pattern[str], ...] = ()
    """Regular expressions. A matching line of the system prompt moves to the last message's end."""
