"""Errors, the log and background tasks, which every other package uses."""
