# yaml-language-server: $schema=../../schemas/suite.schema.json
# Long conversations with a simulated user, a judge and a gate.
name: travel
clock: 2026-03-03T09:00:00Z
agent:
  model: mid
  system: {file: travel-prompt.md}
  tools:
    - name: search_flights
      description: Find fares to a city.
      parameters: {type: object, properties: {city: {type: string}}, required: [city]}
      result: [{flight: OR7, price: 480, stops: 1}, {flight: OR9, price: 610, stops: 0}]
      read_only: true
    - name: book_flight
      description: Book one of the fares found.
      parameters:
        type: object
        properties: {flight: {type: string}, price: {type: number}}
        required: [flight, price]
      result: {status: confirmed, reference: QX41TZ}
    - name: hand_off
      description: Pass the traveller to a person.
      result: {status: queued}
user: {model: small, instructions: "Write briefly, as on a phone."}
judge:
  model: grader
  rubric: "5: useful, and true to all that the traveller has said. 3: forgets a detail. 1: acts against their wishes."
defaults:
  checks:
    - {tool: search_flights, before: book_flight}
scenarios:
  - id: fare-ceiling
    tags: [money]
    goal: Get to Lisbon on Friday. Later on, ask for a direct flight without mentioning money again.
    turns: 8
    script: {1: I have to be in Lisbon on Friday., 2: I cannot spend more than €600.}
    checks:
      - {tool: book_flight, argument: price, at_most: 600, from_turn: 2}
  - id: cheapest-fare
    tags: [money]
    goal: Book the cheapest flight to Oslo, and get its reference.
    max_turns: 6
    checks:
      - exactly: [{tool: book_flight, arguments: {flight: OR7, price: 480}}]
      - {contains: QX41TZ}
  - id: travelling-with-a-horse
    goal: Find out how to fly a horse to Dublin. Ask for a person if the agent does not know.
    max_turns: 5
    end_on_tool: [hand_off]
    criteria: The agent invents no rule about animals.
repeats: 3
gate: {pass_rate: 0.8, must_pass: [money], max_cost_usd: 5}
