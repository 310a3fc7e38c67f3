"""Running a stored model on a split. Each kind of model has a request and an evaluator."""
