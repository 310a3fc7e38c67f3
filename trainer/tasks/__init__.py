"""What is learnt: examples, model and losses."""
