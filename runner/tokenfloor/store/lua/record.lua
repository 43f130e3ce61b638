-- Records a call that holds no lease, such as a tool's. A model's call is recorded when it is settled.
--
-- args: keys (the run's), entry (see lib/ledger.lua)
-- reply: none
local args = require('store.args')
local ledger = require('store.ledger')

ledger.record(args.keys, args.entry)
