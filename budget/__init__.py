"""Counts chat requests exactly and fits them to a token budget."""
