"""Attribution: matching feedback with impressions, which turns the log's events into `Outcomes`.

Start at `join.Join`. All that concerns time is in this package: windows, delays and outages.
"""

from adbandit.attribution.join import Join, Read

__all__ = ["Join", "Read"]
