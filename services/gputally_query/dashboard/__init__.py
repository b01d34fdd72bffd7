"""The dashboard: static pages that use only the query service's public API."""

from gputally_query.dashboard.routes import router

__all__ = ["router"]
