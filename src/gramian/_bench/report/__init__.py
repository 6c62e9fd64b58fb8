"""Shows what was found, in a terminal or on a page."""
