"""Diagnostics explain cache misses, give advice on settings, and record traffic."""
