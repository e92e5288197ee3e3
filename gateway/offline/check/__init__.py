"""`warmgate check` tests a config against its workers."""
