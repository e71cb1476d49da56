"""What every other package shares: errors, settings, wire types, events and stored formats."""
