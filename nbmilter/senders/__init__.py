"""Who is writing, as evidence beside the classifier's. No I/O."""
