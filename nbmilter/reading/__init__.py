"""From the bytes of a message to the document that a person would see."""
