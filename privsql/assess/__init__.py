"""What a view risks and what it is good for, as a report for the steward."""

from privsql.assess.report import Figure, Listing, Plot, Report, Section, to_json

__all__ = ["Figure", "Listing", "Plot", "Report", "Section", "to_json"]
