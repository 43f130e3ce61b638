"""What differs between providers: wire formats, charging rules, limit headers, refusals and prices."""
