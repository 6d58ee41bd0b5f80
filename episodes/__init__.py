"""Episodes: the type, the loop that makes them, the file that keeps them, and replay."""
