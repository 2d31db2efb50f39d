"""Finds the values of JSON records, without making Python objects of them. Start at `reader`."""
