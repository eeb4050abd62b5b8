"""Absorbed fixed effects: y ~ x | firm + year. Start at absorbing.py."""
