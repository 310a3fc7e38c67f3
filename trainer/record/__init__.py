"""What a run folder holds: checkpoints, the metrics log, and the exported model's card."""
