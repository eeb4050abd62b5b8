"""Fitted models, and the steps that produce them."""
