"""Passes over the rows that a fit was made from: its residuals, leverages and scores."""
