"""Results for people: each estimate beside its margin, as text, as HTML or as a chart."""
