"""This package is the client side of vLLM: connections, probes, discovery and KV events."""
