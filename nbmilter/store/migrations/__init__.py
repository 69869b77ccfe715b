"""What opens the stored data of earlier releases."""
