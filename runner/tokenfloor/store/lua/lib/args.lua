-- The script's arguments, which come as one JSON object. Python leaves out those that are None.
return cjson.decode(ARGV[1])
