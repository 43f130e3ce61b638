# yaml-language-server: $schema=../../schemas/suite.schema.json
# Live tools on cassettes. Record them once with `tokenfloor run suite.yaml --cassettes record`;
# after that, `tokenfloor run suite.yaml` calls none.
name: flights
clock: 2026-03-03T09:00:00Z
cassettes:
  ignore: {book_flight: [note]}
  steady: [search_flights]
agent:
  model: mid
  system: You book flights. Search first, and never book above what the traveller will pay.
  tools:
    - name: search_flights
      description: Find fares to a city on a day.
      parameters:
        properties: {city: {type: string}, day: {type: string, format: date}}
        required: [city, day]
      python: flights:search_flights
      read_only: true
      calls_per_second: 5
      fee_usd: 0.002
    - name: book_flight
      description: Book one of the fares found.
      parameters:
        properties: {flight: {type: string}, price: {type: number}, note: {type: string}}
        required: [flight, price]
      python: flights:book_flight
    - name: baggage_allowance
      description: How many kilos a cabin may check in.
      parameters: {properties: {cabin: {enum: [economy, business]}}, required: [cabin]}
      read_only: true
      results:
        - {when: {cabin: economy}, result: {kilos: 23}}
        - {when: {cabin: business}, result: {kilos: 40}}
scenarios:
  - id: in-good-time
    data: {discount: 20}
    script: {1: "Book me a flight to Lisbon on 20 March, for up to 500 euros."}
    checks: [{called: book_flight}, {tool: book_flight, argument: price, at_most: 500}]
  - id: last-minute
    script: {1: "Book me a flight to Lisbon tomorrow, for up to 500 euros."}
    checks: [{called: search_flights}, {never_called: book_flight}]
