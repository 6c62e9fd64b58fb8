"""Drivers, which recast a job as cheaper jobs."""
