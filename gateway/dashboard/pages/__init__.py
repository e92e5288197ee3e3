"""The status page and the replay report."""
