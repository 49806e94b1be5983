"""`privsql init`: from a steward's files to a commented policy. Every guess is marked, and errs toward privacy."""
