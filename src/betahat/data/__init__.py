"""Rows on their way to a fit: batches from a source, blocks from a design, and complete rows."""
