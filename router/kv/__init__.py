"""This package tracks which blocks each engine holds in its prefix cache."""
