"""Made-up ad traffic. Start at `traffic`, which draws labelled events; `funnel` splits off their clicks."""

from streamfm.simulation.events import AD_COLUMNS, CRITEO_COLUMNS, LABEL, Column, Sample, join_lines
from streamfm.simulation.funnel import Funnel
from streamfm.simulation.traffic import Traffic

__all__ = ["AD_COLUMNS", "CRITEO_COLUMNS", "LABEL", "Column", "Funnel", "Sample", "Traffic", "join_lines"]
