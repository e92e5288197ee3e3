"""Every prompt token that missed the prefix cache gets a cause."""
