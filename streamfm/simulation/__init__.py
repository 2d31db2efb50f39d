"""Made-up ad traffic: labelled in `traffic`, and as separate impressions and clicks in `funnel`."""

from streamfm.simulation.events import AD_COLUMNS, CRITEO_COLUMNS, LABEL, Column, Sample, join_lines
from streamfm.simulation.funnel import Funnel
from streamfm.simulation.traffic import Traffic

__all__ = ["AD_COLUMNS", "CRITEO_COLUMNS", "LABEL", "Column", "Funnel", "Sample", "Traffic", "join_lines"]
