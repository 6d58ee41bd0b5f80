"""Policies, the ways to learn them, and their evaluation."""
