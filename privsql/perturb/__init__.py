"""Perturbed rows: local differential privacy, the estimates that undo its bias, and cosmetic transforms."""
