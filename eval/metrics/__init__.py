"""Each metric's file holds its definition, and `table` lists them all. `custom` is for a user's own."""
