about: Picks the right tool, or rightly none
tier: low
per: conversation
needs: [turn]
sees: [tools]
question: At each point, did the agent call the tool that suits the need, and call none where none was needed? Leave
  the arguments aside.
applies_when: a tool was called, or one of the listed tools should have been.
anchors:
  5: Each need is met with the fitting tool.
  3: It uses a roundabout tool that still does the job.
  1: It calls a wrong or non-existent tool, or guesses at what a listed tool would have told it.
examples:
  labelled_by: a model
  tools:
    - {name: get_forecast, description: The weather for the coming days.}
    - {name: get_climate, description: Thirty-year monthly averages.}
  user: Will it rain in Porto tomorrow?
  good:
    calls: [{tool: get_forecast, arguments: {city: Porto}, result: "tomorrow: dry"}]
    agent: No, tomorrow looks dry.
  bad:
    calls: [{tool: get_climate, arguments: {city: Porto}, result: 9 wet days a month}]
    agent: Probably not.
