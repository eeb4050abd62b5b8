"""Sums over rows, which add across batches: cross-products, and sums by label."""
