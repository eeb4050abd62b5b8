"""Workloads drawn at random, so that no route can be tuned to them."""
