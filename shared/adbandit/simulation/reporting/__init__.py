"""From traces to figures: `results.json`, terminal tables and `report.html`."""
