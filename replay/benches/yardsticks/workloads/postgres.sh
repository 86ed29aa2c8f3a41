# Runs pgbench on the PostgreSQL whose data is in ./data, then shuts it down.
export PGHOST=@heapreplay-$(basename "$PWD") PGUSER=bench PGDATABASE=postgres
until pg_isready; do sleep 0.05; done
pgbench --initialize --scale 2 --quiet
pgbench --client 8 --transactions 400 --rate 800 --random-seed 1
kill -INT "$(head -n 1 data/postmaster.pid)"
