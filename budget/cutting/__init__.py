"""The cut itself. It knows no API's messages: it takes spans and returns edits."""
