"""Blind comparisons by people (Guan et al., 2021, Tables 4 and 8)."""
