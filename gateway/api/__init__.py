"""The HTTP routes, and the way of a request through them."""
