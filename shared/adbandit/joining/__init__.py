"""From events to `Outcomes`. All that concerns time is here: windows, clocks, delays, outages."""

from adbandit.joining.join import Join

__all__ = ["Join"]
