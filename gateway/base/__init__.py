"""This package holds the errors, logging and background tasks that all the others use."""
