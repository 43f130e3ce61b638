"""The one metered call. Nothing else talks to a provider."""
