"""Prints ppi-python's mean interval width on the samples in an .npz file. It runs in the peers' environment."""

import sys

import numpy as np
from ppi_py import ppi_mean_ci

data, widths = dict(np.load(sys.argv[1])), []
for drawn in data["draws"]:
    rest = np.delete(data["scores"], drawn, axis=0)
    for label in data["labels"]:
        low, high = ppi_mean_ci(data["truth"][drawn, label], data["scores"][drawn, label], rest[:, label], alpha=0.05)
        widths.append(float(high[0] - low[0]))
print(np.mean(widths))
