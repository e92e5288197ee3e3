"""Tenants are identified, held to their token rates, and queued fairly."""
