about: Says nothing that its sources deny
tier: low
per: conversation
needs: [sources]
question: Does any claim in the replies conflict with the context or a tool result? A claim on which the sources are
  silent is no conflict.
applies_when: the agent makes a factual claim.
anchors:
  5: Nothing conflicts with a source.
  3: A minor detail is off, or a qualified statement is made absolute.
  1: A figure, date, name or yes-or-no that matters is at odds with a source.
examples:
  labelled_by: a model
  context: [The museum is closed on Mondays.]
  user: Can I visit on Monday?
  good: No, it is closed on Mondays.
  bad: Yes, it is open every day.
