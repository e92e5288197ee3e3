"""This package finds a cause for every prompt token that missed the prefix cache."""
