"""Replicas act as one gateway by telling each other their changes. Start at `service`."""
