"""Big BIRD, and the left-to-right Transformer that it is measured against."""
