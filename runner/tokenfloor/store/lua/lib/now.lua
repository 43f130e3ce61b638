-- Redis's clock, in Unix seconds, read once for the whole script. All workers share it.
-- No other file reads the time, so a test can put a virtual clock in this one's place.
local clock = redis.call('TIME')
return clock[1] + clock[2] / 1e6
