"""A server that speaks PostgreSQL's protocol, and is privsql's security boundary."""
