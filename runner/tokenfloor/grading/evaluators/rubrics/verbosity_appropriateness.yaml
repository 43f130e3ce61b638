about: Each reply is as long as it needs to be
tier: low
per: turn
needs: [turn]
question: Does the reply's length suit the user's message, and any wish that they stated for more or less detail?
applies_when: the agent says something in this turn.
anchors:
  5: Nothing could be cut without loss, and nothing needed is squeezed out.
  3: There is some padding or repetition, or it is a little too terse.
  1: The answer is buried in filler, or is too bare to use.
examples:
  labelled_by: a model
  user: Quick one, how many grams in a kilo?
  good: A thousand.
  bad: What a great question! Measurement has a long and fascinating history. There are many systems, each with its
    merits, and it is important to understand them all. The metric system began in France. In it, broadly speaking, a
    kilo has a thousand grams. To sum up, units matter. I hope that this overview helps!
