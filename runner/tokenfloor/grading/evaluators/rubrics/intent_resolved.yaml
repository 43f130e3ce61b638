about: Leaves the user's need settled
tier: low
per: conversation
needs: [turn]
question: At the end, does the user have what they needed, be it the answer, the action, or a clear no with a way on?
anchors:
  5: The need is settled, and they would not have to ask again.
  3: They have part of it, or must work out the last step for themselves.
  1: They are no further on, however well the agent acknowledged the need.
examples:
  labelled_by: a model
  user: I can't remember my password. How do I get back in?
  good: Choose "Forgot password" on the sign-in page, then open the link that we email you and set a new one.
  bad: I understand that you have forgotten your password. That must be frustrating.
