"""One training step, from the batches to the new weights, during which the host never waits for a GPU."""
