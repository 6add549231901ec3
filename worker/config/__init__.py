"""The settings: what there is to set, and how each value is written."""
