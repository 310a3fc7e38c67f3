"""What any system has generated or translated, lined up with its references to be scored."""
