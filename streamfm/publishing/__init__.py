"""What scorers may get, and when."""
