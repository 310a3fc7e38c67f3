"""Our models written with stock libraries and padded batches, as the benchmarks compare them."""
