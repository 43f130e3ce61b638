-- Records what holds no lease, such as a tool's call. A model's call is recorded as it is settled.
-- args: keys, entry
record(args.keys, args.entry)
