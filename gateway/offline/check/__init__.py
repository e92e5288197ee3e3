"""This package checks a config and its workers, for `warmgate check`."""
