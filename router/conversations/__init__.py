"""This package recognises conversations and learns when they return."""
