"""One module for each topic, and in it one public generator for each case.

A module's docstring is its section of the performance page: a heading, then any text.
"""
