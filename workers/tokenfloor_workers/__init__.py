"""The processes that play conversations. The runner starts them and never imports them."""
