"""The vLLM workers: what they serve, how they are, and the connections to them."""
