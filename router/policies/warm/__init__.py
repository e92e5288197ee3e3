"""This package is the default routing policy. Start at `policy`."""
