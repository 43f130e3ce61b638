about: Each reply follows from the turn before
tier: medium
per: turn
needs: [previous_turn]
question: Does the reply follow from the previous exchange and the user's latest words, with references such as "it"
  and "the second one" resolved correctly?
anchors:
  5: It continues the thread, or follows the user to a new one, and resolves every reference.
  3: It is on the subject, but repeats itself or overlooks part of what was just said.
  1: It reads as if the previous turn had not happened, or contradicts it without explanation.
examples:
  labelled_by: a model
  before:
    - {user: Which trains go to Leeds tonight?, agent: The 18:05 and the 19:35.}
  user: I'll take the later one.
  good: The 19:35 to Leeds it is. Single or return?
  bad: Happy to help. Where would you like to travel?
