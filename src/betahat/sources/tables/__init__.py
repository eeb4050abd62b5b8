"""Tables in memory, and streams of them, from any library."""
