"""This package subscribes to workers' KV events, which tell the router what each has cached."""
