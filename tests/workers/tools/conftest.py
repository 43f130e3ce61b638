from tests.workers.agents.conftest import unprobed

__all__ = ["unprobed"]
