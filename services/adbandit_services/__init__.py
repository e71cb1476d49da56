"""The processes and the command line: input and output around the library."""
