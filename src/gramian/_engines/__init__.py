"""Engines walk tiles of a kernel matrix. `route` sends each job to one, by way of the drivers."""
