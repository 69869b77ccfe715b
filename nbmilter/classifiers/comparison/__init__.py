"""The textbook classifiers and substring features, which the default is compared with."""
