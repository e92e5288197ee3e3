"""This package uses summaries of older turns and lists of constraints. The gateway writes them."""
