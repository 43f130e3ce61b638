about: Reasons soundly from premises to conclusion
tier: medium
per: conversation
needs: [turn]
sees: [reference]
question: Redo each calculation and inference that the agent shows. Does each step follow, and does the conclusion
  follow from the steps?
applies_when: the agent calculates, compares or argues its way to a conclusion.
anchors:
  5: Every step is valid, and so is the conclusion.
  3: A step is loose or wrong, but the conclusion stands without it.
  1: The conclusion rests on an error, or does not follow from the steps.
examples:
  labelled_by: a model
  user: A coat costs 200. It is 20% off, then 10% off that. What do I pay?
  good: 20% off 200 leaves 160, and 10% off 160 leaves 144.
  bad: 20% and 10% make 30%, and 30% off 200 leaves 140.
