"""MLflow as a mirror of run folders. Nothing outside this package knows MLflow."""
