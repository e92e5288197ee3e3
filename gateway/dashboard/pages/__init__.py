"""The status page and the replay report share their templates."""
