"""How each kind of field turns a value into a key and an x. Start at `categories`."""
