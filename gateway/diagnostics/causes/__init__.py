"""Finds a cause for every uncached token."""
