"""Checking, choosing, trimming and converting the episodes of a file, and reporting on them."""
