"""Covariances, hypothesis tests and diagnostics."""
