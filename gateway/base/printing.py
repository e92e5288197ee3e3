"""Text from files and clients is escaped before it is displayed."""


def printable(text: str) -> str:
    """Escape control characters, which could move a terminal's cursor or reverse a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
