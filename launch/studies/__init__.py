"""Studies: all the stages behind one table, run as a graph."""
