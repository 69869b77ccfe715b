"""The protocols that mail arrives by. Each turns a Verdict into its own replies."""
