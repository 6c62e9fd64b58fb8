"""Scores new points by their log density, which stays finite however far out they lie."""

from sklearn.datasets import load_iris

import gramian as gm

flowers = load_iris().data
candidates = {"typical": flowers[0], "unusual": flowers[0, ::-1], "in mm": 10 * flowers[0]}

scores = gm.kde_logpdf(list(candidates.values()), flowers)
for name, score in zip(candidates, scores, strict=True):
    print(f"{name}: log density {score:.1f}")
