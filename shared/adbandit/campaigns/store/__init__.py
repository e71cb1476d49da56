"""The database of campaigns and bills: SQLite or PostgreSQL, through the same statements."""
