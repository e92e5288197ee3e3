"""Opt-in changes to a request, which are made before the cut and whether or not it fits."""
