"""The command line, and everything that knows Ray or MLflow."""
