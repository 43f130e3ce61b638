"""What an earlier run of a suite teaches the next plan."""
