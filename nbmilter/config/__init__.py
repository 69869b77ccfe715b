"""The configuration: `schema` declares every key, `values` reads one, `loader` reads a file."""
