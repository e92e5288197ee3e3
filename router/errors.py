"""What routing can raise."""


class NoWorkerError(Exception):
    """Every worker is unavailable or excluded, or there are none."""
