"""Workers write summaries in the background, and a store keeps them."""
