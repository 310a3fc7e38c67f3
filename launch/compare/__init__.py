"""Finding the runs of a comparison, and writing its reports."""
