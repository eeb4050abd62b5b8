"""Dask frames and arrays. Only a caller who already holds one imports this."""
