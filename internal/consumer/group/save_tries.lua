-- Saves the failures of pending entries. Returns 0 if the session is over. It follows session.lua.
local FIRST_PAIR = 5 -- the remaining arguments are pairs of an entry id and its encoded tries

if not verify_session() then
  return 0
end
for i = FIRST_PAIR, #ARGV, 2 do
  local id = ARGV[i]
  local tries = ARGV[i + 1]
  redis.call('HSET', tries_key, id, tries)
end
return 1
