"""The baselines of HINT's paper that have losses of their own."""
