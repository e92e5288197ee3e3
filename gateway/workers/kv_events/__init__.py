"""KV events tell the router what each worker has cached."""
