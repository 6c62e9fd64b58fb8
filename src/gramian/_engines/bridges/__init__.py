"""Other libraries' arrays and automatic differentiation, over a prepared call."""
