"""The frozen values that the phases of a request pass to each other."""
