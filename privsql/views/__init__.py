"""Published views: anonymized or perturbed tables that are computed once, shuffled and stored."""

from privsql.views.entry import view_schema
from privsql.views.publish import Progress, Published, publish_views, silent
from privsql.views.serve import View, open_view, view_version

__all__ = [
    "Progress",
    "Published",
    "View",
    "open_view",
    "publish_views",
    "silent",
    "view_schema",
    "view_version",
]
