"""Ordinary least squares that is exact, fast and works at any size."""

from betahat.errors import BetahatError, BetahatWarning

__all__ = ["BetahatError", "BetahatWarning"]
