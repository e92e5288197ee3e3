"""The router recognises conversations and learns when they return."""
