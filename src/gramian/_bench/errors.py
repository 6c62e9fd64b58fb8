"""The one error the command line shows without a traceback."""


class BenchError(Exception):
    """Something the user can put right: a file, a flag or a missing package."""
