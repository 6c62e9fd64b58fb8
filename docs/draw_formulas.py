"""Draws the pictures of adding-a-kernel.md from its own examples.

Usage: python docs/draw_formulas.py cities.npz, a file whose `X` holds latitudes and longitudes.
"""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.image import imsave

DOCS = Path(__file__).parent
names = {"__name__": "formulas"}
text = (DOCS / "adding-a-kernel.md").read_text(encoding="utf-8")
exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)), names)
page = SimpleNamespace(**names)


def save(name):
    plt.gca().set_aspect("equal")
    plt.axis("off")
    plt.savefig(DOCS / "images" / f"formulas-{name}.png", dpi=80, bbox_inches="tight")
    plt.close()


plt.plot(*page.spiral.T, ".", color="0.7", markersize=3)
ring = np.stack([np.cos(np.linspace(0, 2 * np.pi)), np.sin(np.linspace(0, 2 * np.pi))])
components = page.components.detach().numpy()
for row in components:
    root = [[np.exp(row[3]), row[5]], [0, np.exp(row[4])]]
    shade = np.exp(row[2] - components[:, 2].max()) ** 0.5
    plt.plot(*(row[:2, None] + 2 * np.linalg.solve(root, ring)), color="C0", alpha=shade)
save("mixture")

path = page.shoot(page.circle, page.momenta).detach().numpy()
plt.plot(path[..., 0], path[..., 1], color="0.7")
plt.fill(*page.clover.T, color="C1", alpha=0.2)
plt.plot(*path[0].T, ".", *path[-1].T, ".")
save("shooting")

if len(sys.argv) > 1:
    cities = np.load(sys.argv[1])["X"].astype(np.float32)
    pixels = np.stack(np.mgrid[75:-57:-0.6, -170:180:0.6], axis=-1).astype(np.float32)
    logs = page.log_density(pixels.reshape(-1, 2), cities, narrowest=0.3).reshape(pixels.shape[:2])
    imsave(DOCS / "images" / "formulas-cities.png", logs, cmap="magma", vmin=-17)
