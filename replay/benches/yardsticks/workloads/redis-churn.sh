# Overwrites and pushes values of several sizes on the Redis at ./redis.sock, then shuts it down.
until redis-cli -s redis.sock ping; do sleep 0.05; done
for size in 100 3000 400 1500; do
    redis-benchmark -s redis.sock -q -c 4 -P 32 -r 60000 -n 120000 -d $size -t set
    redis-benchmark -s redis.sock -q -c 4 -P 32 -n 20000 -d $size -t lpush,lpop
    sleep 1
done
redis-cli -s redis.sock shutdown nosave
