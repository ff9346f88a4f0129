"""The public functions and the work of the commands, mostly one to a module."""
