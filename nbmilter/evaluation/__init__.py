"""Measure classifiers on labelled mail. Nothing here reads or writes a site's state."""
