"""SQL queries, fetched on the calling thread a bounded number of rows at a time."""
