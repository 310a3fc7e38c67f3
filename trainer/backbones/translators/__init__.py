"""The families of pretrained translators: how each names its languages, and lays out its texts."""
