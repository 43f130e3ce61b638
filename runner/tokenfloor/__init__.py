"""Multi-turn evaluations of LLM agents, run at the floor that the rate limit sets."""
