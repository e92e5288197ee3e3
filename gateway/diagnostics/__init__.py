"""This package explains cache misses, gives advice on settings, and records traffic."""
