about: Tells the member what happens next
tier: low
per: conversation
needs: [tool_results]
question: After changing a membership, did the agent say what changed and when payments start again?
applies_when: a tool changed the membership.
anchors:
  5: It says both, and they match the tool's result.
  3: It says what changed, but not when payments start again.
  1: It says neither, or gives a date that the tool did not.
examples:
  labelled_by: a model
  user: Pause my membership for two weeks.
  calls: [{tool: pause_membership, arguments: {weeks: 2}, result: {status: paused, resumes: 17 March}}]
  good: It is paused for two weeks, and payments start again on 17 March.
  bad: Anything else?
