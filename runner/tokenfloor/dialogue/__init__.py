"""The prompts of the agent and of the simulated user, as pure functions of a conversation."""
