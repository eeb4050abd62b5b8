"""Draw the README's picture. Run it from the repository's root."""

from matplotlib.figure import Figure
from PIL import Image

import betahat as bh

PATH = "docs/images/penguins.png"

fit = bh.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
figure = Figure((9, 3.5), layout="constrained")
for ax, kind in zip(figure.subplots(1, 2), ("line", "residuals"), strict=True):
    fit.plot(kind, ax)
    ax.spines[["top", "right"]].set_visible(False)
figure.savefig(PATH, dpi=130)
Image.open(PATH).convert("RGB").quantize(256).save(PATH, optimize=True)
