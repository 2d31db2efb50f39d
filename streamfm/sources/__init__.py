"""Reads files, standard input and Kafka as chunks of raw records, and knows where to resume each."""
