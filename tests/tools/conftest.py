from tests.agents.conftest import unprobed

__all__ = ["unprobed"]
