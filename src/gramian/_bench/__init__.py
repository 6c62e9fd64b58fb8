"""The benchmark harness behind `gramian bench` and `gramian report`."""
