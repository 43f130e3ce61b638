"""From a suite to a workload."""
