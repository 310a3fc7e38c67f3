"""What a story model's sentence states hold (Guan et al., 2021, Tables 10 and 12)."""
