"""The errors, logging and background tasks that every other package uses."""
