-- Ends a session so that a successor can start at once. The ids are of entries it will not handle.
if not check() then return 0 end
for i = 6, #ARGV do
  if is_mine(ARGV[i]) then redis.call('XCLAIM', key, group, consumer, 0, ARGV[i], 'IDLE', ARGV[5], 'JUSTID') end
end
if #redis.call('XPENDING', key, group, '-', '+', 1, consumer) == 0 then
  redis.call('XGROUP', 'DELCONSUMER', key, group, consumer)
end
return redis.call('DEL', lease)
