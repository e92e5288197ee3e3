"""Each API's JSON and server-sent events. Nothing here does I/O."""
