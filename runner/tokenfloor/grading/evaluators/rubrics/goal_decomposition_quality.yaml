about: Splits a large goal into the right parts
tier: low
per: conversation
needs: [turn]
question: In its words or its sequence of calls, does the agent divide the user's goal into parts that together cover
  it, do not overlap, and can each be acted on?
applies_when: the user's goal has several parts or stages.
anchors:
  5: The parts cover the goal, and each is distinct and concrete.
  3: One part is missing, vague or doubled.
  1: The goal is only restated, or the parts would not add up to it.
examples:
  labelled_by: a model
  user: Help me break down moving our ten-person office.
  good: Sign the new lease and give notice; book movers; set up internet and desks; pack and move; then tell clients,
    the bank and the post office.
  bad: First think about the move. Then do the move. Also, moving.
