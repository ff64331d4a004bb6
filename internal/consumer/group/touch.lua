-- Sets the idle time of entries that are still this consumer's. XCLAIM does not ask whose an entry is.
if not check() then return 0 end
for i = 6, #ARGV do
  if #redis.call('XPENDING', key, group, ARGV[i], ARGV[i], 1, consumer) > 0 then
    redis.call('XCLAIM', key, group, consumer, 0, ARGV[i], 'IDLE', ARGV[5], 'JUSTID')
  end
end
return 1
