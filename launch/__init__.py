"""The command line and launch files."""
