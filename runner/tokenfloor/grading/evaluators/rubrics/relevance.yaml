about: Each reply addresses what was just asked
tier: low
per: turn
needs: [turn]
sees: [previous_turn]
question: How much of the reply bears on the user's latest message? Leave its truth aside. A question that is needed
  in order to answer is relevant.
anchors:
  5: It addresses the message directly, and all of it belongs.
  3: It addresses the message, amid a good deal that does not.
  1: It is about something else.
examples:
  labelled_by: a model
  user: What time is check-out?
  good: Check-out is at eleven.
  bad: Our rooftop bar has the best view in town.
