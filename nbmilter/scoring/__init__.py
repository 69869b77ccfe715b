"""Content and all other evidence to one score. Begin with `score.py`."""
