"""The HTTP server: its routes, its wiring, config reloads and draining."""
