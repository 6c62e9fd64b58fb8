from gramian._kernels.distance import Length


class Energy(Length):
    """−‖x − y‖. It is not positive semidefinite, but `mmd2` with it is the energy distance."""

    _sign = -1.0
    decreasing = _signed = True
