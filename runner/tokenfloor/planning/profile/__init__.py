"""From a profile, or from a sentence, to a workload."""
