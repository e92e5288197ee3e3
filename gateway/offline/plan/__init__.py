"""A plan finds the fewest simulated workers that meet a target, under each of a few budgets."""
