"""Files whose columns have types: Parquet, Arrow, NumPy and Stata."""
