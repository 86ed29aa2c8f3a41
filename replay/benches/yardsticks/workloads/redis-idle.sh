# Fills the Redis at ./redis.sock, deletes the oldest 95% of its keys, lets it idle, and shuts it down.
until redis-cli -s redis.sock ping; do sleep 0.05; done
redis-cli -s redis.sock eval "for i = 1, 200000 do redis.call('set', i, string.rep('x', 200 + i % 1200)) end" 0
redis-cli -s redis.sock eval "for i = 1, 190000 do redis.call('del', i) end" 0
sleep 20
redis-cli -s redis.sock shutdown nosave
