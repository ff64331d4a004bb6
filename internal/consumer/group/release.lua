-- Ends a session so that a successor can start at once.
if not check() then return 0 end
if #redis.call('XPENDING', key, group, '-', '+', 1, consumer) == 0 then
  redis.call('XGROUP', 'DELCONSUMER', key, group, consumer)
end
let_go()
return 1
