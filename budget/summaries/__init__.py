"""Summaries replace older turns, and constraint lists older user text. The gateway writes both."""
