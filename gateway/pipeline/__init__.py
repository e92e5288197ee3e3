"""The five phases of a request: parse, prepare, schedule, relay and account."""
