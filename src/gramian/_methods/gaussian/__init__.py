"""Log-determinants and Gaussian processes, on the solver's `System`.

With A = K + noise I and y less its mean, both come from the *deviance*, log det A + yᵀA⁻¹y. Of
several targets it is the mean, and `trend` says what a trend adds.
"""
