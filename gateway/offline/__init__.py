"""Check, explain and replay need no running gateway."""
