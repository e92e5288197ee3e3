"""This package renders the status page and the replay report."""
