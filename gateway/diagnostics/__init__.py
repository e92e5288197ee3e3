"""Why prompts miss the cache, the advice that follows, and recordings of traffic."""
