"""One module for each area. Each lists its rows in `CASES`."""
