"""From events to `Outcomes`. All that concerns time is here: windows, clocks, delays, losses."""

from adbandit.joining.join import Join, Read

__all__ = ["Join", "Read"]
