"""The `warmgate` command has one module for each subcommand."""
