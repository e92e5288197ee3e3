"""Cutting decides what to cut. It knows no API's messages: it takes spans and returns edits.

Read `rank.py` for the order in which text goes, `limits.py` for how far a step cuts, and
`cutter.py` for the loop that joins them. `params.py` has the tuning values.

A *step* is a turn at which cuts are made. To *clear* a span is to replace it with a record, to
*shrink* it is to drop its middle, and to *fold* a turn is to replace all but its lasting text with
a record.
"""
