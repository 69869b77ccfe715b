"""The admin's and the users' daily jobs, as functions that return data and print nothing."""
