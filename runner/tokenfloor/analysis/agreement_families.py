"""Which speakers are kin to the agent. Models of one family share blind spots, so their agreement proves less."""

import re
from typing import Literal

from tokenfloor.analysis.data import RunData
from tokenfloor.core.record import Record

_FAMILIES = {
    "Claude": "claude|opus|sonnet|haiku",
    "GPT": "gpt|chatgpt|codex|o[1-9](?![0-9])",
    "Gemini": "gemini|gemma",
    "DeepSeek": "deepseek",
    "Llama": "llama|codellama",
    "Mistral": "mi[sx]tral|ministral|magistral|codestral|devstral",
    "Qwen": "qwen|qwq",
    "Grok": "grok",
    "Command": "command",
    "Nova": "nova",
    "Phi": "phi",
    "Kimi": "kimi",
    "GLM": "glm",
}


class Kinship(Record):
    role: Literal["user", "judge"]
    model: str
    agent_model: str
    family: str | None  # None for one and the same model, of a family that is not known


def family_of(model: str) -> str | None:
    name = model.casefold()
    return next((f for f, words in _FAMILIES.items() if re.search(f"(?<![a-z0-9])({words})(?![a-z])", name)), None)


def kinships(run: RunData) -> tuple[Kinship, ...]:
    found = []
    models = run.manifest.models
    for suite in run.manifest.suite.played():
        names = {role: models[name].name for role, name in suite.model_names().items() if name in models}
        if agent := names.pop("agent", None):
            family = family_of(agent)
            for role, model in names.items():
                if role != "agent" and (model == agent or (family and family == family_of(model))):
                    found.append(Kinship(role=role, model=model, agent_model=agent, family=family))
    return tuple(dict.fromkeys(found))
