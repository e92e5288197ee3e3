"""This package identifies tenants, limits their token rates, and queues their requests fairly."""
