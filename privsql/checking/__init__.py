"""`privsql check`: what a sound policy lets analysts learn, and where it may not do what the steward means."""
