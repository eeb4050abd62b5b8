"""One regression for each row, on the window of rows that ends there."""
