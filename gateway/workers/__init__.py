"""The client side of vLLM covers connections, probes, discovery and KV events."""
