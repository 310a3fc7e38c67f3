"""Perplexity on coherent and perturbed stories (Guan et al., 2021, Tables 5 and 9)."""
