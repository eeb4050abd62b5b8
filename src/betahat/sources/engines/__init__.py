"""Dask and Spark, which fold each partition where it lies."""
