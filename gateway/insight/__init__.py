"""Says where the tokens go and why they miss the cache, live and on recorded traffic."""
