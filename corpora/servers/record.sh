#!/usr/bin/env bash
# Records both servers under a seeded load, on the loopback interface.
set -euo pipefail
replay=${REPLAY:-replay}
record() { env -i PATH=/usr/bin:/bin LC_ALL=C "$(command -v "$replay")" record -o "$@"; }

record redis.evlog -- redis-server --bind 127.0.0.1 --port 26391 --save '' --loglevel warning \
    --io-threads 2 --io-threads-do-reads yes --lazyfree-lazy-user-del yes &
python3 load.py redis 26391
wait

record memcached.evlog -- memcached -u nobody -l 127.0.0.1 -p 26392 -t 4 -m 16 -A &
python3 load.py memcached 26392
wait
