"""The steward's policy: its model, and how it is loaded and checked."""
