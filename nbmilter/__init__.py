"""A naive Bayes spam filter for Postfix. docs/architecture.md is the map."""
