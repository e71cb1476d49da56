"""From events to `Outcomes`. All that concerns time is here: windows, clocks, delays, losses."""

from adbandit.attribution.join import Join, Read

__all__ = ["Join", "Read"]
