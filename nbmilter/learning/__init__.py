"""From lessons to the journal, and from the journal to a model."""
