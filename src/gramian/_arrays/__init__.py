"""Arrays of any library: what they are, how they are checked, and where they live."""
