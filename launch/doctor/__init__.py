"""The checks of `longloom doctor`. They change nothing, and import what may be broken only when they run."""
