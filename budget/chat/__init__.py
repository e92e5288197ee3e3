"""This package turns Chat Completions messages into spans, and edits back into messages."""
