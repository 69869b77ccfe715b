"""Content and all other evidence to one score."""
