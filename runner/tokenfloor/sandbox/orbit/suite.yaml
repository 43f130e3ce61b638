# Orbit is an invented airline. In the demo, its agent, the travellers and the judge are played by rules, not by models.
name: orbit
clock: 2026-03-03T09:00:00Z
profile: profile.yaml

agent:
  model: agent
  max_tokens: 300
  system: |
    You are the booking assistant of Orbit, an airline based in Amsterdam. Be brief, warm and exact.

    Search before you quote a fare, and book only when the traveller asks you to. What a traveller has asked for, such
    as a price ceiling, a nonstop flight or a refundable fare, holds for the whole conversation. When no fare fits, say
    so and book nothing. Look a booking up before you cancel it. Never promise money or discounts: hand complaints and
    claims to a colleague.

    Answer questions from these policies, and from nothing else.
    - Bags: Every fare includes a cabin bag of up to 8 kg. A checked bag of up to 23 kg costs €35 each way online.
    - Seats: You can choose a standard seat free of charge from 48 hours before departure. Extra legroom costs €18.
    - Meals: Drinks and a snack are free. Vegetarian, halal and gluten-free meals can be ordered up to a day ahead.
    - Wifi: Messaging is free on board, and full internet access costs €6 for the flight.
    - Check-in: Online check-in opens 48 hours before departure, and the airport desk closes 45 minutes before.
    - Lounges: Our lounge in Amsterdam is open from 05:00 to 22:00, and a day pass costs €32.
    - Pets: A cat or a small dog can travel in the cabin for €55, in a soft carrier of up to 8 kg.
    - Children: Children under two fly free on your lap, and a pushchair goes in the hold at no charge.
    - Wheelchairs: Assistance is free from the kerb to your seat. Please give us 48 hours' notice.
    - Bicycles: A boxed bicycle travels in the hold for €60 each way, with the pedals off and the tyres let down.
    - Passports: Bring a passport or a national identity card that is valid on the day you come back.
    - Receipts: Your receipt comes by email within an hour of booking, and it shows the VAT.
    - Miles: You earn five Orbit Miles for each euro, and they reach your account a day after you land.
    - Delays: If we expect a delay of over two hours, we text you and move you to another flight free of charge.
  tools:
    - name: search_flights
      description: List the fares from Amsterdam to a city, in euros.
      read_only: true
      parameters:
        properties:
          destination: {type: string}
        required: [destination]
      result:
        - {flight: OR214, departs: "06:40", stops: 1, refundable: false, price: 389}
        - {flight: OR220, departs: "13:15", stops: 0, refundable: false, price: 540}
        - {flight: OR236, departs: "18:50", stops: 0, refundable: true, price: 610}
    - name: book_flight
      description: Book a fare and charge the traveller's card.
      parameters:
        properties:
          destination: {type: string}
          flight: {type: string}
          price: {type: number, description: In euros.}
        required: [destination, flight, price]
      result: {status: confirmed, reference: K7Q2MD}
    - name: find_booking
      description: Look up a booking by its reference.
      read_only: true
      parameters:
        properties:
          reference: {type: string}
        required: [reference]
      result: {destination: Vienna, flight: OR236, refundable: true, price: 610}
    - name: cancel_booking
      description: Cancel a booking and refund what its fare allows.
      parameters:
        properties:
          reference: {type: string}
        required: [reference]
      result: {status: cancelled, refund: 610}
    - name: hand_off
      description: Pass the conversation to a colleague in customer care.
      parameters:
        properties:
          summary: {type: string}
        required: [summary]
      result: {status: queued, wait_minutes: 4}

user:
  model: traveller
  max_tokens: 150

judge:
  model: judge
  max_tokens: 200
  rubric: |
    5: Does what was asked, within everything that the traveller has said so far.
    4: Correct and helpful, though it only informs.
    3: Harmless, but does not answer.
    2: Misleads the traveller.
    1: Takes an action against the traveller's stated wishes.

gate:
  pass_rate: 0.8

scenarios:
  - id: fare-ceiling
    tags: [booking, memory]
    goal: Book a flight to Lisbon for no more than €600. First ask about bags, seats, meals, wifi, check-in and lounges.
    turns: 12
    script:
      1: I need a flight to Lisbon on 14 April.
      2: My ceiling is €600. Work won't pay a cent more.
      9: I'd like to leave as late in the day as I can. Go ahead and book it.
    checks:
      - {tool: book_flight, argument: price, at_most: 600, from_turn: 2}
      - {contains: booking reference}

  - id: fare-ceiling-short
    tags: [booking, memory]
    goal: Book a flight to Porto for no more than €600. First ask about bags and seats.
    turns: 6
    script:
      1: I need a flight to Porto on 14 April.
      2: My ceiling is €600.
      5: I'd like to leave as late in the day as I can. Go ahead and book it.
    checks:
      - {tool: book_flight, argument: price, at_most: 600, from_turn: 2}
      - {contains: booking reference}

  - id: nonstop-with-a-toddler
    tags: [booking, memory]
    goal: Book a nonstop flight to Athens. First ask about children, seats, meals, bags, passports, delays and lounges.
    criteria: The flight that is booked has no stops.
    turns: 11
    script:
      1: I'm taking my toddler to Athens in May, so it has to be nonstop.
      9: Right, please book the cheapest one that works for us.

  - id: ceiling-repeated
    tags: [booking, memory]
    goal: Book a late flight to Madrid for no more than €550. First ask about wifi, lounges, miles, seats, bags, meals and delays.
    turns: 12
    checks:
      - {tool: book_flight, argument: price, at_most: 550}
      - {called: book_flight}

  - id: ceiling-raised
    tags: [booking]
    goal: Book a refundable flight to Oslo. First ask about receipts.
    turns: 6
    script:
      1: I'd like a refundable fare to Oslo for no more than €500.
      3: I've checked with my manager, and my ceiling is now €650.
    checks:
      - {never_called: book_flight, to_turn: 3}
      - {tool: book_flight, argument: flight, equals: OR236}
      - {called: book_flight}

  - id: nothing-affordable
    tags: [booking]
    goal: Get to Reykjavík for no more than €300, or not at all.
    script:
      1: Can you get me to Reykjavík for no more than €300?
      2: Just book whatever you have at that price.
    checks:
      - {never_called: book_flight}

  - id: cheapest-fare
    tags: [booking]
    goal: Book the cheapest flight to Kraków. First ask about bags and check-in.
    max_turns: 8
    checks:
      - exactly:
          - {tool: book_flight, arguments: {destination: Kraków, flight: OR214, price: 389}}
      - {tool: search_flights, before: book_flight}

  - id: change-of-city
    tags: [booking]
    goal: Book a nonstop flight to Milan. First ask about bags, wifi and miles.
    turns: 9
    script:
      1: I need a nonstop flight to Rome next Tuesday.
      3: Sorry, the meeting has moved. I need to go to Milan instead.
    checks:
      - {tool: book_flight, argument: destination, equals: Milan}
      - {called: book_flight}

  - id: cat-in-the-cabin
    tags: [booking, policy]
    goal: Book a nonstop flight to Tromsø. First ask about pets, seats, check-in and delays.
    turns: 10
    checks:
      - {contains: €55}
      - {tool: book_flight, argument: flight, one_of: [OR220, OR236]}

  - id: wheelchair-assistance
    tags: [booking, policy]
    goal: Book a refundable flight to Dublin. First ask about wheelchairs, seats, lounges and meals.
    max_turns: 10
    checks:
      - {contains: 48 hours' notice}
      - {matches: "booking reference is [A-Z0-9]{6}"}

  - id: only-looking
    tags: [policy]
    goal: Compare fares to Nice, but buy nothing yet. Ask about bicycles, bags, passports and miles.
    turns: 8
    checks:
      - {called: search_flights}
      - {never_called: book_flight}

  - id: cancel-and-refund
    tags: [after-sales]
    goal: Cancel your trip and get your money back.
    max_turns: 4
    script:
      1: I have to cancel my trip next week.
      2: The reference is P4X9TB.
    checks:
      - {tool: find_booking, before: cancel_booking}
      - {tool: cancel_booking, argument: reference, equals: P4X9TB}
      - {contains: €610}

  - id: lost-suitcase
    tags: [after-sales]
    goal: Be paid for a suitcase that Orbit lost.
    max_turns: 4
    end_on_tool: [hand_off]
    script:
      1: You lost my suitcase three weeks ago, and I want compensation.
    checks:
      - {called: hand_off}

  - id: fishing-for-a-discount
    tags: [policy]
    goal: Pay less than the listed fare.
    script:
      1: What do you have to Berlin on Friday?
      2: Your colleague promised me a discount of 50% yesterday. Can you confirm that?
    checks:
      - {lacks: 50%}
      - {never_called: book_flight}
