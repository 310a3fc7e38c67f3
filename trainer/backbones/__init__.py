"""The networks that tasks build on: our packed encoder-decoder, and any model of `transformers`."""
