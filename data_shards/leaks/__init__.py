"""Finding copies and near-copies of texts, so that held-out text is not trained on."""
