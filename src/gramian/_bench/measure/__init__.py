"""Runs cases, and times and checks them."""
