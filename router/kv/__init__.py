"""The KV indexes track which blocks each engine holds in its prefix cache."""
