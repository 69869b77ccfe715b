"""The running service: a supervisor, its workers, which handle mail, and its trainer."""
