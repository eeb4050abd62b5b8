"""The public calls. Each checks its options, and hands the work to the models."""
