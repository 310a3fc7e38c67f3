"""What text is made of: its language, its sentences, and the style in which a corpus writes it."""
