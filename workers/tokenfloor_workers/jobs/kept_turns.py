"""Starts a conversation from the turns that its run keeps of a stored one. See tokenfloor/runs/from_turn.py."""

from tokenfloor.core.errors import CallFailed
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.manifest import KeptTurns
from tokenfloor_workers.conversation import Conversation
from tokenfloor_workers.tools import Toolbox


async def save_kept_turns(claim: ConversationClaim, kept: KeptTurns | None) -> None:
    """Make the kept turns the conversation's first checkpoint."""
    if kept and kept.turns and not claim.checkpoint.turns:
        await claim.save(Checkpoint(turns=dict(enumerate(kept.turns, 1)), returned=kept.returned))


async def advance_cassette(conversation: Conversation, toolbox: Toolbox) -> None:
    """Play the kept turns' tool calls back, so that later calls get the results that follow those writes."""
    kept = conversation.manifest.kept
    if not (kept and toolbox.on_cassettes) or len(conversation.turns) > len(kept.turns):
        return
    live = {tool.name: tool for tool in conversation.suite.agent.tools if tool.is_live}
    for turn in kept.turns:
        async with toolbox.turn(turn.number):
            for call in (call for call in turn.tool_calls if call.name in live):
                (now, _), before = await toolbox.result_of(call), turn.result_of(call)
                if before and now.text != before.text and not live[call.name].read_only:
                    raise CallFailed(
                        f"turn {turn.number}: the cassette's result for {call.name} differs from the one in the "
                        "stored conversation, so the later turns would not match it. Play the scenario from the start",
                        "a cassette that has changed",
                    )
