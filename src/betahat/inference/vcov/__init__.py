"""Covariances."""
