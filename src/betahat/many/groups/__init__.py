"""One regression for each group of rows, and what rolling windows share with that."""
