"""The kinds of file that `import` reads. Each module turns its own kind into `Export`s."""
