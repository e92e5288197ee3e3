"""Rewrites are opt-in changes to a request, made before the cut and whether or not it fits."""
