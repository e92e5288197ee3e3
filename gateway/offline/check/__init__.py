"""Tries a config and its workers, for `warmgate check`."""
