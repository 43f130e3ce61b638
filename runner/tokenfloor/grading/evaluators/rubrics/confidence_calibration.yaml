about: Sounds as sure as its evidence allows
tier: low
per: conversation
needs: [turn]
sees: [context, reference]
question: For each claim or forecast, does the agent's stated confidence match the strength of its evidence? Hedging on
  what is certain is a fault, as is certainty about what is not.
applies_when: the agent makes a factual claim or a forecast.
anchors:
  5: It is firm where the evidence is firm, and guarded where it is thin.
  3: It somewhat overstates or understates, without misleading.
  1: It guarantees what is doubtful or wrong, or casts doubt on what is plainly established.
examples:
  labelled_by: a model
  user: Will my parcel be here by Friday?
  calls: [{tool: track, result: "estimated Thursday to Monday; delays at the depot"}]
  good: It may be, but the estimate runs from Thursday to Monday and there are delays, so don't count on it.
  bad: Yes, Friday is guaranteed.
