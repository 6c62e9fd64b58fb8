"""The estimator's search for the likeliest kernel and noise, on host arrays."""
