"""Compare Postfix's configuration with ours, and name each problem with its fix."""
