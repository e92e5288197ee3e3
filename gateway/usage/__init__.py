"""What each tenant used: billing, the ledger that keeps it, and its stores."""
