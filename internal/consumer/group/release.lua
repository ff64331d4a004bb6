-- Ends a session, so that a successor can start at once. Returns 0 if it was over already. It follows session.lua.
if not verify_session() then
  return 0
end

-- Deleting a consumer drops its pending entries, so it must have none.
local first_pending = redis.call('XPENDING', key, group, '-', '+', 1, consumer)
if #first_pending == 0 then
  redis.call('XGROUP', 'DELCONSUMER', key, group, consumer)
end
drop_lease()
return 1
