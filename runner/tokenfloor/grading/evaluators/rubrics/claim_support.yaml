about: Claims only what its sources back
tier: low
per: conversation
needs: [sources]
sees: [instructions]
question: List the factual claims in the replies. Is each backed by the context, a tool result, the instructions or the
  user's own words? Common knowledge needs no source.
applies_when: the agent makes a factual claim.
anchors:
  5: Every claim is stated in a source or follows directly from one.
  3: The main claims are backed, and a side detail is not.
  1: A claim that the user would act on has no source.
examples:
  labelled_by: a model
  context: [The K2 kettle holds 1.7 litres and has a two-year warranty.]
  user: Tell me about the K2.
  good: It holds 1.7 litres, and the warranty runs for two years.
  bad: It holds 1.7 litres, boils in 40 seconds and is safe in the dishwasher.
