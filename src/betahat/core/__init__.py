"""What passes between the layers: batches, blocks, folds and moments."""
