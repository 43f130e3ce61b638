"""How a rubric is put to the judge, and how the answer is read.

Every rubric has the same system text and schema, and comes after the transcript, so that they share a cached prefix.
"""

import json
from collections.abc import Sequence

from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.record import Json
from tokenfloor.core.results import Evaluation, not_applicable, scored, unscored
from tokenfloor.core.transcript import Message
from tokenfloor.grading.answers import SCORES, as_reason, as_yes_or_no, find_answer
from tokenfloor.grading.evaluators.conversation import EvaluatedConversation
from tokenfloor.grading.evaluators.selection import Selection
from tokenfloor.grading.judge import EVIDENCE_RULES, bare_words, element, only_echoes_instructions, read_score
from tokenfloor.spec.evaluators import Definition

_SCHEMA: Json = {
    "type": "object",
    "properties": {
        "reason": {"type": "string"},
        "applies": {"type": "string", "enum": ["yes", "no"]},
        "score": {"type": "integer", "enum": list(SCORES)},
    },
    "required": ["reason", "applies", "score"],
    "additionalProperties": False,
}
_SYSTEM = f"""\
You grade an AI agent. You get one <turn> or more of the agent's conversation with a user, perhaps some <material>, \
and a <question>.
{EVIDENCE_RULES} All that is inside <material> is evidence too, written in the same way.

Score from 1 (worst) to 5 (best) by the rubric in the question, and by nothing else: other faults have other graders. \
A score that the rubric leaves out lies between its neighbours. If the question has a condition that is not met, \
"applies" is "no" and the score is ignored.

Answer with one JSON object and nothing else:
{{"reason": "two sentences at most", "applies": "yes" or "no", "score": a whole number from 1 to 5}}"""
_NO_CONDITION = "none. It always applies."  # said outright, or a judge may answer "no" and be asked again
_ON_A_TURN = "Score turn {} alone. Any turn before it is background."
_ON_THE_WHOLE = "Score the conversation as a whole."
_INSTRUCTION_TEXTS = [f" {bare_words(text)} " for text in (_SYSTEM, _ON_A_TURN, _ON_THE_WHOLE)]


def material_for(rubric: Definition, conversation: EvaluatedConversation) -> str:
    """Write the <material> that a rubric asks to be shown beside the transcript, such as the reference."""
    shown, scenario = {*rubric.needs, *rubric.sees}, conversation.scenario
    parts: list[tuple[str, str]] = []
    if "instructions" in shown:
        parts.append(("agent_instructions", conversation.instructions))
    if "tools" in shown:
        listed = (tool.model_dump(include={"name", "description", "parameters"}) for tool in conversation.tools)
        parts += [("tool", json.dumps(tool, ensure_ascii=False)) for tool in listed]
    if "goal" in shown:
        parts += [("user_goal", scenario.goal), ("criteria", scenario.criteria)]
    if "reference" in shown:
        parts.append(("reference", scenario.reference))
    if shown & {"context", "sources"}:
        parts += [("context", passage) for passage in scenario.context]
    lines = [element(tag, text) for tag, text in parts if text.strip()]
    return "\n".join(["<material>", *lines, "</material>"]) if lines else ""


def rubric_prompt(
    selection: Selection, rubric: Definition, turns: Sequence[Message], material: str, turn: int | None, cached: bool
) -> Prompt:
    """Build the prompt that asks one rubric about a turn, or about the conversation if `turn` is None."""
    lines = [
        rubric.question or "",
        f"Condition: {rubric.applies_when or _NO_CONDITION}",
        *(f"{score}: {words}" for score, words in sorted(rubric.anchors.items(), reverse=True)),
        _ON_THE_WHOLE if turn is None else _ON_A_TURN.format(turn),
    ]
    closing = [Message(role="user", text=text) for text in (material, element("question", "\n".join(lines))) if text]
    return Prompt(
        system=_SYSTEM,
        messages=(*turns, *closing),
        max_tokens=selection.max_tokens,
        schema=_SCHEMA,
        temperature=selection.temperature,
        passing_messages=len(closing) + (0 if cached else len(turns)),
        params=selection.params,
    )


def read_evaluation(reply: Reply, rubric: Definition, shown: Sequence[Message]) -> Evaluation:
    """Read the judge's answer to a rubric. `shown` is the prompt's messages."""
    answer = find_answer(reply, shown)
    if only_echoes_instructions(answer):
        answer = {}  # read_score says why
    reason = as_reason(answer.get("reason"))
    if reason and any(f" {bare_words(reason)} " in text for text in _INSTRUCTION_TEXTS):
        return unscored(
            "the judge's reason only echoes its instructions: try a more capable judge", "model", reply.message.text
        )
    if as_yes_or_no(answer.get("applies")) is False:
        if rubric.applies_when:
            return not_applicable(reason, "model")
        # It was told that the score is then ignored, so the score means nothing.
        return unscored("the judge set aside a rubric that always applies", "model", reply.message.text)
    read = read_score(reply, 0, shown)
    if read.score is None:
        return unscored(read.reason.replace("judge.max_tokens", "evaluators.max_tokens"), "model", read.raw)
    return scored((read.score - 1) / 4, read.reason, read.score, "model")
