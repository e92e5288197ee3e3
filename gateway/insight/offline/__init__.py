"""Runs requests from a file through the code that serves, with no worker."""
