"""From the records of a user's files to a corpus."""
