"""Text, tables, plots and reports of a fit."""
