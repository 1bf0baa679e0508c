"""The look of every analysis's figures, and the kinds of chart that several draw."""

from xaibench.plot.figures import PALETTE, draw_bars, draw_matrix, picture_grid, subplots
from xaibench.plot.lettering import make_legible
