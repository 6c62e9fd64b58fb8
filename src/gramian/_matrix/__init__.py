"""The one way in: checks input once, and makes a job."""
