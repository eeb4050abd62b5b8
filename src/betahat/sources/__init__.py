"""Where rows come from. Each source runs folds over its own batches."""
