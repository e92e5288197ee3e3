"""The status report, its web page and its gauges."""
