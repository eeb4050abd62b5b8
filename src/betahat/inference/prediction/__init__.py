"""A model's value on rows, new or old: one result for each row given."""
