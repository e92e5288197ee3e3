"""Simulated workers and generated traffic, for trying the gateway without a GPU."""
