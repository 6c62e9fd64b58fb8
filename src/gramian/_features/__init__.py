"""Approximate feature maps: φ(x)·φ(y) ≈ k(x, y)."""
