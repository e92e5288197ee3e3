"""This package defines the `warmgate` command, with one module for each subcommand."""
