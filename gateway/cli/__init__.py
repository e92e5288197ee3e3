"""The `warmgate` command."""
