"""Any causal or encoder-decoder model of `transformers` as a backbone. BART runs on our own packed model."""
