about: Uses the evidence that bears on the question
tier: low
per: conversation
needs: [sources]
question: Pick out what in the context and the tool results bears on the user's questions. How much of that do the
  replies reflect, exceptions and contrary evidence included?
applies_when: something in the context or the tool results bears on a question of the user's.
anchors:
  5: All the evidence that bears on the answer is reflected.
  3: The main evidence is used, and a useful detail is missed.
  1: It leaves out evidence that would change the user's conclusion.
examples:
  labelled_by: a model
  context: [Goods can be returned within 30 days., Sale items cannot be returned.]
  user: What is your returns policy? I'm looking at the sale rail.
  good: Most goods can come back within 30 days, but sale items cannot be returned.
  bad: Goods can be returned within 30 days.
