#!/usr/bin/env python3
"""A device that keeps a histogram over all timeframes, and writes it at the end. docs/how-to/python.md runs it."""

import numpy as np

from o2flow.dpl import device, log, main, output_file

EDGES = np.linspace(0, 10, 51)


@device(inputs="tracks:USR/STIFFTRACKS/0")
class PtSpectrum:
    """Write the transverse momenta of the picked tracks as a table."""

    def __init__(self, spectrum=output_file("pt.csv")):
        self.spectrum, self.counts = spectrum, np.zeros(len(EDGES) - 1, int)

    def process(self, tracks, timing):
        log.info("Timeframe %d has %d stiff tracks", timing.tf_counter, len(tracks))
        self.counts += np.histogram(1 / abs(tracks["inner"]["q2pt"]), EDGES)[0]

    def finish(self):
        table = np.column_stack([EDGES[:-1], self.counts])
        np.savetxt(self.spectrum, table, "%g", delimiter=",", header="pt_from,tracks", comments="")


main(PtSpectrum)
