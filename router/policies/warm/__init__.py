"""The warm policy is the default. Start at `policy`."""
