"""What lives in the state folder, and how it reaches other servers."""
