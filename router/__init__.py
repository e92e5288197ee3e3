"""Chooses the worker that holds a prompt's prefix. No I/O: time is an argument."""
