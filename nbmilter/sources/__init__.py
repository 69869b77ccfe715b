"""Stored mail on its way in: files, mboxes, folders, whole servers and tables."""
