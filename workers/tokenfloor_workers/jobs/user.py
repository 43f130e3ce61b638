"""Gets the user's words for a turn: from the script, from a model that may use tools, or from a function."""

from dataclasses import replace

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.prompt import Prompt
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message
from tokenfloor.dialogue.user import UserWords, ask_user_again, read_user_reply, user_prompt
from tokenfloor.spec.roles import SimulatedUser
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor.vendors import vendor_of
from tokenfloor_workers.conversation import Conversation
from tokenfloor_workers.gateway import GatewaySession
from tokenfloor_workers.host import CodeFailed
from tokenfloor_workers.tools import Toolbox

MAX_USER_STEPS = 20


class User:
    """The user of one conversation. Its faults error the conversation, since they are not the agent's.

    `session` is for the model calls of a `python` user.
    """

    def __init__(self, conversation: Conversation, toolbox: Toolbox, session: GatewaySession | None) -> None:
        self._conversation, self._toolbox, self._session = conversation, toolbox, session
        self._scenario, self._claim = conversation.scenario, conversation.claim

    async def speak(self, number: int) -> UserWords:
        scenario, user = self._scenario, self._conversation.suite.user
        if (kept := self._conversation.manifest.kept) and number == len(kept.turns) + 1:
            calls = [call for step in kept.user_steps for call in step.tool_calls]
            for call in calls if self._toolbox.on_cassettes else ():  # the agent's lookups must follow these writes
                await self._toolbox.result_of(call, "user")
            return UserWords(scenario.script[number], kept.user_stops, kept.user_steps)
        if number in scenario.script:
            return UserWords(scenario.script[number], stops=False)
        assert user, "a suite with unscripted turns and no user is refused when it is loaded"
        may_stop = scenario.max_turns is not None and number > max(scenario.script, default=1)
        words = await (self._call_function if user.python else self._ask_model)(user, number, may_stop)
        return replace(words, stops=words.stops and may_stop)

    async def _ask_model(self, user: SimulatedUser, number: int, may_stop: bool) -> UserWords:
        conversation, steps, reminded = self._conversation, list[Message](), False
        first = user_prompt(user, self._scenario, conversation.turns, conversation.suite.clock, conversation.opening)
        for _ in range(MAX_USER_STEPS):
            prompt = replace(first, messages=(*first.messages, *steps))
            reply = await self._ask(ask_user_again(prompt) if reminded else prompt, number)
            if reply.tool_calls and user.tools:
                steps.append(reply)
                steps += [(await self._toolbox.result_of(call, "user"))[0] for call in reply.tool_calls]
                reminded = False
                continue
            words = read_user_reply(reply.text, user.stop_words)
            if words.text or (words.stops and may_stop):
                return replace(words, steps=tuple(steps))
            if reminded:
                # So that `resume` asks again. Its tools' results are under another step, and stay.
                await self._claim.drop_replies([f"user:{number}"])
                raise CallFailed(
                    f"turn {number}: the simulated user said nothing, though it was asked twice", "a silent user"
                )
            reminded = True
        raise CallFailed(
            f"turn {number}: the simulated user was still calling tools after {MAX_USER_STEPS} steps", "a looping user"
        )

    async def _ask(self, prompt: Prompt, number: int) -> Message:
        reply = (await self._conversation.ask("user", prompt, number)).message
        await self._conversation.require_complete(reply, "user", number)
        return reply

    async def _call_function(self, user: SimulatedUser, number: int, may_stop: bool) -> UserWords:
        if (text := self._claim.checkpoint.user_words.get(number)) is not None:
            return read_user_reply(text, user.stop_words)
        value = await self._returned(user, number, may_stop)
        if not isinstance(value, str | None):
            raise CallFailed(f"turn {number}: the user {user.python} must return text, or None to stop", "the user")
        text = "###STOP###" if value is None else value
        words = read_user_reply(text, user.stop_words)
        if not words.text and not (words.stops and may_stop):
            why = "; it may stop only under `max_turns`, after turn 1 and the script" if words.stops else ""
            raise CallFailed(f"turn {number}: the user {user.python} said nothing{why}", "a silent user")
        # Asked again after an interruption, it might say something else, and the agent's replies would be paid twice.
        await self._claim.save(Checkpoint(user_words={number: text}))
        return words

    async def _returned(self, user: SimulatedUser, number: int, may_stop: bool) -> object:
        conversation, session = self._conversation, self._session
        assert user.python and session
        async with session.turn(conversation.purpose("user", number)) as calls:
            scope = replace(
                conversation.scope(), api_key=session.api_key, uncounted_seconds=lambda: calls.uncounted_seconds
            )
            try:
                answer = await conversation.host.call(user.python, self._argument(user, number, may_stop), scope)
            except CodeFailed as error:
                raise calls.fault or CallFailed(f"turn {number}: the user {user.python} {error}", "the user") from None
            if calls.fault:
                raise calls.fault
            if calls.replies and calls.replies[-1][1] in ("length", "refusal"):
                text, finish = calls.replies[-1]
                await conversation.require_complete(Message(role="assistant", text=text, finish=finish), "user", number)
        return answer["value"]

    def _argument(self, user: SimulatedUser, number: int, may_stop: bool) -> Json:
        """Build what the function is given. Its messages hold what was said, and none of the agent's tool calls."""
        conversation, config = self._conversation, self._conversation.config
        assert self._session
        said = [(each.role, each.text) for each in conversation.opening if each.text and each.role != "tool"]
        said += [pair for turn in conversation.turns for pair in (("user", turn.user), ("assistant", turn.reply))]
        model = config.models.get(user.model)
        return conversation.code_context() | {
            "messages": [{"role": role, "content": text} for role, text in said],
            "number": number,
            "may_stop": may_stop,
            "goal": self._scenario.goal,
            "persona": self._scenario.persona,
            "params": user.params,
            "state": conversation.state,
            "model": model and model.name,
            "base_url": model and self._session.base_url(vendor_of(config.keys[model.keys[0]])),
            "api_key": self._session.api_key,
        }
