"""Learn from every mailbox of a server: what each user has filed is that user's vote."""
