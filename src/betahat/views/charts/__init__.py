"""Pictures of a fit: described once, then drawn by matplotlib or written as SVG."""
