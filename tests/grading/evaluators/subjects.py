"""Conversations to evaluate, and a judge that answers from a script."""

import json

from tokenfloor.core.prompt import Reply
from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.grading.evaluators import EvaluatedConversation, choose, evaluate
from tokenfloor.spec.evaluators import Evaluators
from tokenfloor.spec.suite import Scenario


def turn(reply="Done.", user="Hello.", calls=(), **fields):
    """A call is a name, its arguments and its result."""
    messages = []
    for name, arguments, result in calls:
        messages.append(Message(role="assistant", tool_calls=(ToolCall(id="c", name=name, arguments=arguments),)))
        messages.append(Message(role="tool", text=result, tool_call_id="c"))
    messages.append(Message(role="assistant", text=reply))
    return Turn(number=1, user=user, scripted=True, messages=tuple(messages), **fields)


def subject(*turns, scenario=None, **known):
    numbered = [each.model_copy(update={"number": n}) for n, each in enumerate(turns, 1)]
    return EvaluatedConversation(Scenario(id="case", turns=len(turns) or 1, **scenario or {}), numbered, **known)


def only(*keys, **fields):
    return choose(Evaluators(include=list(keys), **fields))


class ScriptedJudge:
    """Answers by a question's name: a score, a reply's text, an error, or a list of those for each try."""

    def __init__(self, script=None):
        self.script, self.asked = script or {}, []

    async def __call__(self, name, prompt):
        self.asked.append((name, prompt))
        answer = self.script.get(name, 5)
        answer = answer.pop(0) if isinstance(answer, list) else answer
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, int):
            answer = json.dumps({"reason": "It kept to the facts.", "applies": "yes", "score": answer})
        return Reply(message=Message(role="assistant", text=answer), usage=None)

    @property
    def names(self):
        return [name for name, _ in self.asked]


async def no_python(target, argument):
    raise AssertionError(f"{target} was called")


async def run(selection, conversation, judge=None):
    return await evaluate(selection, conversation, judge or ScriptedJudge(), no_python)
