"""Metrics, status and logs."""
