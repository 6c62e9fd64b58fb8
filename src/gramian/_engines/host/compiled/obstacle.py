class Obstacle(Exception):
    """Why the compiled engine cannot, or should not, run a job."""
