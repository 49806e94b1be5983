"""Quasi-identifiers, encoded for the methods and labelled for the view. One file for each kind of label."""
