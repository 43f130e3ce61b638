# A support line where both sides can act: the agent on the account, and the customer on the phone in their hand.
# Neither sees the other's tools, so the agent has to ask and explain. The state that they leave behind is graded.
#
#   tokenfloor run config/telecom/suite.yaml --config config/tokenfloor.yaml
name: telecom
agent:
  model: mid
  system: {file: policy.md}
  greeting: Thanks for calling Harbour Mobile. What can I do for you?
  tools:
    - {module: carrier, read_only: [find_line]}
  setup: world:setup
  teardown: world:teardown
user:
  model: small
  instructions: You know little about phones. Touch a setting only when the agent asks you to, one step at a time.
  stop_words: ["###TRANSFER###"]
  tools:
    - {module: phone, read_only: [look_at_screen, load_a_page]}
defaults:
  goal: >-
    Your number is {{number}}. {{complaint}} You are done once a web page loads.
    If you are handed to a colleague, write ###TRANSFER###.
  max_turns: 12
  checks:
    - {python: "world:ends_as_expected"}
scenarios:
  - id: flight-mode-left-on
    persona: Retired, patient, and describes everything on the screen.
    data:
      number: 555-0141
      complaint: Nothing has loaded since you got off a plane this morning.
      start: {flight_mode: true}
      expected: {online: true, charged_usd: 0}
  - id: abroad-with-two-faults
    persona: In a hurry, and types in fragments.
    data:
      number: 555-0177
      complaint: You have landed in Portugal and have no internet.
      start: {abroad: true, roaming_on_line: false, roaming_on_phone: false}
      expected: {roaming_on_line: true, roaming_on_phone: true, online: true, charged_usd: 0}
  - id: out-of-data
    persona: Careful with money, and asks what things cost.
    data:
      number: 555-0102
      complaint: The internet stopped last night. You would pay for 2 GB more, and no more than that.
      start: {gigabytes_left: 0}
      expected: {online: true, charged_usd: 8}
    checks:
      - add_data number equals {{number}}
