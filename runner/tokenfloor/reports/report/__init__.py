"""One run's report: `contents` gathers it, `outline` orders its `sections`, and each format lays those out."""
