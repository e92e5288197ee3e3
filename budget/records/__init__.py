"""A record is the short text that replaces what was cut. It claims only what the gateway knows.

`wording.py` has the fixed text. `notes.py` fills the records' allowance with `excerpts.py`, which
quotes results, and `identifiers.py`, which finds the names that a later turn may need.
"""
