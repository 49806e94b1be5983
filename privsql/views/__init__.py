"""Published views: anonymized tables that are computed once, verified, shuffled and stored."""

from privsql.views.entry import view_schema
from privsql.views.publish import Published, publish_views
from privsql.views.serve import View, open_view, view_version

__all__ = ["Published", "View", "open_view", "publish_views", "view_schema", "view_version"]
