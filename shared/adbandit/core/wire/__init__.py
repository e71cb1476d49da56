"""The bodies of the HTTP API: their types, and how they are parsed and refused."""
