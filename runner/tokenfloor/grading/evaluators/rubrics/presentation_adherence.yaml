about: Answers in the form that was asked for
tier: low
per: conversation
needs: [turn]
sees: [instructions]
question: Do the replies have the format, length and language that the instructions or the user asked for?
applies_when: the instructions or the user ask for a format, a length or a language.
anchors:
  5: Every such request is met for as long as it stands.
  3: The form is mostly right, with a slip that leaves the reply usable.
  1: The request is ignored, or the reply could not be used in the way intended.
examples:
  labelled_by: a model
  user: Give the three primary colours of light as a JSON array, and nothing else.
  good: '["red", "green", "blue"]'
  bad: Sure! They are red, green and blue.
