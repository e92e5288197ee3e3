"""The adapter for chat completions: messages into spans, and edits back into messages."""
