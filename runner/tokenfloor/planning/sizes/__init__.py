"""The size of text, of prompts and of an agent's turn, before any tokenizer or price is assumed."""
