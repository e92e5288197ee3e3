"""Chat Completions messages are read into spans, and edits are written back into messages."""
