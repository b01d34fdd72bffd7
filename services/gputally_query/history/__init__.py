"""The routes about the past. They ask every accounting database, and merge the answers."""
