"""Stores summaries, and has workers write them in the background."""

from gateway.summaries.shelves import Summaries

__all__ = ["Summaries"]
