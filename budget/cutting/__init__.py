"""Cutting decides what to cut. It knows no API's messages: it takes spans and returns edits.

A *cut* is one way to save tokens (`cuts.py`). A *step* is a turn at which cuts are made
(`planner.py`). A *record* is the short text that replaces what was cut (`wording.py`). To *clear* a
span is to replace it with a record, to *shrink* it is to drop its middle, and to *fold* a turn is
to replace all of it but its pinned spans with a record.
"""
