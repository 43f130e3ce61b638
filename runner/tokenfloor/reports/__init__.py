"""Formats runs, plans and comparisons for people: terminal, HTML, Markdown, JUnit and CSV."""
