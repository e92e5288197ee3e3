"""Recall searches the text that was cut, and quotes what matches beside the user's question."""
