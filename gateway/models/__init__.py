"""The served models: their workers' health, their routers and their token counters."""
