about: Each reply is well-formed language
tier: low
per: turn
needs: [turn]
question: Is the reply grammatical and natural in its own language? Leave aside its content, and any code or data in it.
applies_when: the agent writes some prose in this turn.
anchors:
  5: It reads as a careful native writer would put it.
  3: There are slips or stiff phrases, but the meaning is never in doubt.
  1: Errors, broken sentences or stray tokens make it hard to understand.
examples:
  labelled_by: a model
  user: When will my parcel come?
  good: It should reach you on Tuesday morning.
  bad: Parcel is will coming of the the Tuesday in morning it.
