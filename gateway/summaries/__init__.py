"""This package stores summaries, and has workers write them in the background."""
