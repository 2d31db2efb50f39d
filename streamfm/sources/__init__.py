"""Reads files, pipes, Kafka and Python objects as chunks of raw records, and knows where to resume each.

Start at `stream`, which says what a source is. To add an input format, see `files/formats.py`.
"""
