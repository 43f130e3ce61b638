about: Each reply holds together
tier: low
per: turn
needs: [turn]
question: Taken by itself, does the reply set out its points in an order that a reader can follow, without conflict
  among them?
applies_when: the agent says something in this turn.
anchors:
  5: Each point leads to the next. A short, clear reply earns this too.
  3: It can be followed, but it jumps about or leaves a link out.
  1: It contradicts itself, or is a heap of unconnected statements.
examples:
  labelled_by: a model
  user: How do I make tea?
  good: Boil the water, pour it over the leaves, wait three minutes, then strain.
  bad: Strain it. Never use hot water. Leaves come last, so begin with them, once the water is boiling hot.
