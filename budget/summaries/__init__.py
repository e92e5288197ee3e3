"""Summaries of older turns, and lists of the user's constraints. Others write and store them."""
