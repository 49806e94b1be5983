"""From the analyst's text to a checked tree."""
