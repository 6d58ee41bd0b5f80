"""Policies that find their goal in their context: words, one demo, or their own earlier tries."""
