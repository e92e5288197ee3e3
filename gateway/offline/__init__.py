"""The commands that need no running gateway: check, explain and replay."""
