"""The routes about the past. They ask every accounting database, and merge the answers."""

from gputally_query.history.routes import router

__all__ = ["router"]
