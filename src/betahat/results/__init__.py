"""The objects that calls return: models, presented through pandas and the views."""
